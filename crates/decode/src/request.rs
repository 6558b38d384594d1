//! What is asked for, and what comes back. Both have one shape for every way of decoding.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use graph::{Adapters, Model, Reading, Token};
use sampler::Constraint;
use serde::{Deserialize, Serialize};
use text::reply::{Delta, Reader, Reply};
use text::{TextOptions, Tokenizer};

use crate::{Claim, Error, Speculation};

/// One prompt, and what to do after it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// The decoder's first tokens, or the encoder's input.
    pub prompt: Vec<Token>,
    /// The adapters to apply.
    pub adapters: Adapters,
    /// A hash of those adapters and their scales, if it may use the scheduler's prompt cache.
    pub adapters_hash: Option<u64>,
    /// How each token is chosen.
    pub sampling: sampler::Settings,
    /// What the whole output must match.
    pub constraint: Option<Constraint>,
    /// How tokens become text, and where it stops.
    pub text: TextOptions,
    /// In a chat, what reads the reply.
    pub reader: Option<Reader>,
    /// The most tokens to generate.
    pub max_tokens: usize,
    /// The most tokens that the decoder holds: the prompt, or T5's start token, and the output.
    pub context: usize,
    /// Whether to record each token's log-probability.
    pub logprobs: bool,
    /// How many of the likeliest tokens to record at each step.
    pub top_logprobs: usize,
    /// Whether to record the log-probabilities of a decoder-only model's prompt.
    pub prompt_logprobs: bool,
    /// What is done after the prompt.
    pub task: Task,
    /// What runs this request in place of the scheduler's model and tokenizer.
    pub variant: Option<Variant>,
    /// What decides when it runs.
    pub claim: Claim,
}

/// What a request asks for.
#[derive(Clone)]
#[non_exhaustive]
pub enum Task {
    /// Generating one sequence.
    Sample {
        /// The early layers that DoLa contrasts with; none turns it off.
        dola_layers: Vec<usize>,
        /// Where guesses come from.
        speculation: Speculation,
    },
    /// Generating by beam search.
    Search(Beams),
    /// Scoring these, of which the likeliest is the output.
    Choose(Vec<Continuation>),
    /// Showing the logits before each of some tokens.
    Score(Scoring),
    /// Reading a whole text for its embedding or its labels. The request's own prompt counts for nothing.
    Read(Reading),
}

/// The scheduler's model and tokenizer, as some adapters change them.
#[derive(Clone)]
pub struct Variant {
    /// The scheduler's own model, or one from [`Model::variant`].
    pub model: Arc<Model>,
    /// The tokenizer that goes with it.
    pub tokenizer: Arc<Tokenizer>,
}

type Observer = Mutex<dyn FnMut(Token, &[f32]) + Send>;

/// Tokens that are given, where generating would choose them.
#[derive(Clone)]
pub struct Scoring {
    /// What follows the prompt.
    pub tokens: Vec<Token>,
    /// Is called with each token in turn, and the logits that come before it.
    pub observe: Arc<Observer>,
}

/// One of the outputs that a request chooses between.
#[derive(Clone, Debug)]
pub struct Continuation {
    /// What the output's text is if this one is the likeliest.
    pub text: String,
    /// How many of the prompt's last tokens it takes the place of, because it joins them to its own text.
    pub replaced: usize,
    /// What is scored.
    pub tokens: Vec<Token>,
}

/// How likely a continuation is.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    /// The sum of its tokens' log-probabilities.
    pub logprob: f64,
    /// The same, less the chance that the text goes on as a longer continuation. The highest is chosen.
    pub exclusive: f64,
}

impl Request {
    /// Greedy decoding of up to `max_tokens` tokens, which stops at any of `end_tokens`.
    pub fn new(prompt: Vec<Token>, max_tokens: usize, end_tokens: &[Token]) -> Self {
        let mut sampling = sampler::Settings::default();
        sampling.end_tokens = end_tokens.into();
        Self {
            prompt,
            adapters: Adapters::default(),
            adapters_hash: None,
            sampling,
            constraint: None,
            text: TextOptions::default(),
            reader: None,
            max_tokens,
            context: usize::MAX,
            logprobs: false,
            top_logprobs: 0,
            prompt_logprobs: false,
            task: Task::Sample { dola_layers: Vec::new(), speculation: Speculation::Auto },
            variant: None,
            claim: Claim::default(),
        }
    }
}

/// Beam search, with the meanings that transformers gives these settings.
#[derive(Clone, Copy, Debug)]
pub struct Beams {
    /// The number of beams.
    pub count: usize,
    /// Must divide `count`.
    pub groups: usize,
    /// How strongly groups avoid each other's tokens.
    pub diversity_penalty: f32,
    /// A beam's score is its log-probability over its length to this power.
    pub length_penalty: f32,
    /// When the search stops.
    pub early_stopping: EarlyStopping,
    /// How many sequences come back.
    pub returned: usize,
}

/// When a search that has enough finished sequences stops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EarlyStopping {
    /// As soon as there are enough.
    AtOnce,
    /// When no live beam is better at its present length.
    Heuristic,
    /// When no live beam could be better at any length.
    Never,
}

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Finish {
    /// An end token came.
    Eos,
    /// A stop string came.
    Stop,
    /// It has the most tokens that were asked for.
    Length,
    /// The context is full.
    Context,
    /// The request failed or was cancelled.
    Error,
}

/// One generated sequence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Output {
    /// Its text, less any stop string that is not printed.
    pub text: String,
    /// Its tokens, with the end token if one came.
    pub tokens: Vec<Token>,
    /// Under the model itself, before any penalty, contrast or temperature.
    pub logprobs: Option<Vec<f32>>,
    /// The likeliest tokens at each step with theirs, best first.
    pub top_logprobs: Option<Vec<Vec<(Token, f32)>>>,
    /// Why it ended.
    pub finish: Finish,
    /// The beam score.
    pub score: Option<f32>,
    /// False if the sequence ended before its constraint was met.
    pub satisfied: bool,
    /// The stop string that ended it.
    pub stop: Option<String>,
    /// What the request's reader made of it.
    pub reply: Option<Reply>,
    /// The pieces of that which no event has given yet.
    pub(crate) last_deltas: Vec<Delta>,
}

impl Output {
    /// An output with these tokens and no text.
    pub(crate) fn of_tokens(tokens: Vec<Token>, finish: Finish) -> Self {
        Self {
            text: String::new(),
            tokens,
            logprobs: None,
            top_logprobs: None,
            finish,
            score: None,
            satisfied: true,
            stop: None,
            reply: None,
            last_deltas: Vec::new(),
        }
    }
}

/// How long a request's passes took.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// Until the first logits.
    pub prompt: Duration,
    /// All later passes.
    pub decode: Duration,
    /// The passes that gave it logits.
    pub forward_passes: usize,
    /// The tokens of its prompt that it shared with an earlier request.
    pub cached_tokens: usize,
}

impl Timings {
    pub(crate) fn add_pass(&mut self, elapsed: Duration) {
        if self.forward_passes == 0 {
            self.prompt += elapsed;
        } else {
            self.decode += elapsed;
        }
        self.forward_passes += 1;
    }
}

/// All that became of a request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// Best first. There is always one; after an error it holds what was generated until then.
    pub outputs: Vec<Output>,
    /// The log-probability of each token of the prompt but the first, if they were asked for.
    pub prompt_logprobs: Option<Vec<f32>>,
    /// The likeliest tokens in those places, if both were asked for.
    pub prompt_top_logprobs: Option<Vec<Vec<(Token, f32)>>>,
    /// The score of each continuation, in the request's order. Empty after an error.
    pub continuations: Vec<Score>,
    /// For a text that was read: its embedding, its logits, or those of each of its tokens.
    pub values: Vec<f32>,
    /// Why it failed.
    pub error: Option<Error>,
    /// How long it took.
    pub timings: Timings,
}

impl Completion {
    /// With nothing but that output.
    pub(crate) fn of(output: Output) -> Self {
        Self {
            outputs: vec![output],
            prompt_logprobs: None,
            prompt_top_logprobs: None,
            continuations: Vec::new(),
            values: Vec::new(),
            error: None,
            timings: Timings::default(),
        }
    }

    /// For a request that has given nothing.
    pub(crate) fn failed(error: Error) -> Self {
        Self { error: Some(error), ..Self::of(Output::of_tokens(Vec::new(), Finish::Error)) }
    }
}
