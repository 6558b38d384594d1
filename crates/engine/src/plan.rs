//! A row that is ready to run, in a form that can cross to the engine's thread.

use std::sync::Arc;

use decode::{Continuation, Request, Scoring};
use graph::{Adapters, Token};
use sampler::Constraint;
use text::{TextOptions, Tokenizer};

use crate::variant::Variant;
use crate::{Estimate, Record, Setting, Settings};

/// What to do after the prompt.
pub(crate) enum Work {
    Generate(Box<Generation>),
    Score { tokens: Vec<Token>, observe: Box<ScoreObserver> },
}

type ScoreObserver = dyn FnMut(Token, &[f32]) + Send;

#[derive(Clone)]
pub(crate) struct Generation {
    pub settings: Settings,
    pub sampling: sampler::Settings,
    pub text: TextOptions,
    pub constraint: Option<Constraint>,
    pub dola_layers: Vec<usize>,
    pub max_tokens: usize,
    pub continuations: Vec<Continuation>,
}

impl Generation {
    /// Makes it score these, if there are any.
    pub fn score_instead(&mut self, continuations: Vec<Continuation>) {
        let added = |continuation: &Continuation| continuation.tokens.len().saturating_sub(continuation.replaced);
        self.max_tokens = continuations.iter().map(added).max().unwrap_or(self.max_tokens);
        self.continuations = continuations;
    }
}

/// A row that has been checked, tokenized and given its adapters, but has not run.
pub struct Prepared {
    /// So far it has the prompt's tokens and the settings.
    pub(crate) record: Record,
    pub(crate) variant: Arc<Variant>,
    pub(crate) adapters: Adapters,
    pub(crate) adapters_hash: Option<u64>,
    pub(crate) work: Work,
    pub(crate) context: usize,
    pub(crate) estimate: Estimate,
}

impl Prepared {
    /// Its record so far, with the prompt's tokens, the seed and the settings.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The tokenizer that it uses, which an adapter may have brought.
    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.variant.tokenizer
    }

    /// The most tokens that the decoder may come to hold.
    pub fn context(&self) -> usize {
        self.context
    }

    /// Whether its record will have log-probabilities.
    pub fn has_logprobs(&self) -> bool {
        matches!(&self.work, Work::Generate(generation) if generation.settings.logprobs)
    }

    /// What it can come to take.
    pub fn estimate(&self) -> &Estimate {
        &self.estimate
    }

    /// The same row with the seed after its own, for a further sample. It has the very same adapters.
    #[must_use]
    pub fn with_next_seed(&self) -> Self {
        let Work::Generate(generation) = &self.work else { unreachable!("only the engine holds a row that scores") };
        let mut generation = generation.clone();
        let seed = generation.settings.seed.checked_add(1).unwrap_or(0);
        generation.settings.seed = seed;
        generation.sampling.seed = seed as u64;
        let mut record = self.record.copy_before_run();
        record.seed = Some(seed);
        record.settings.insert(Setting::Seed.name().into(), seed.into());
        Self {
            record,
            variant: self.variant.clone(),
            adapters: self.adapters.clone(),
            work: Work::Generate(generation),
            ..*self
        }
    }

    /// Rows with one `group` share their turns.
    pub(crate) fn into_request(self, group: usize) -> (Request, Record) {
        let mut request = Request::new(self.record.prompt_tokens.clone(), 0, &[]);
        let Variant { model, tokenizer, .. } = &*self.variant;
        request.variant = Some(decode::Variant { model: model.clone(), tokenizer: tokenizer.clone() });
        request.adapters = self.adapters;
        request.adapters_hash = self.adapters_hash;
        request.context = self.context;
        request.claim.bytes = self.estimate.running_bytes;
        request.claim.is_short = self.estimate.is_short;
        request.claim.group = group;
        match self.work {
            Work::Score { tokens, observe } => request.scoring = Some(Scoring { tokens, observe }),
            Work::Generate(generation) => {
                request.logprobs = generation.settings.logprobs;
                request.top_logprobs = generation.settings.top_logprobs;
                request.prompt_logprobs = generation.settings.prompt_logprobs;
                request.continuations = generation.continuations;
                request.beams = generation.settings.beams();
                request.speculation = generation.settings.speculation();
                request.sampling = generation.sampling;
                request.text = generation.text;
                request.constraint = generation.constraint;
                request.dola_layers = generation.dola_layers;
                request.max_tokens = generation.max_tokens;
            }
        }
        (request, self.record)
    }
}
