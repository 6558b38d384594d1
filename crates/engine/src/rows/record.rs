//! The result record: one shape for every model and way of decoding.

use std::time::Duration;

use decode::{Completion, Continuation, Finish, Score};
use graph::Token;
use serde::Serialize;
use serde_json::{Map, Value};
use text::Tokenizer;
use text::reply::Reply;

use super::failure::Failure;
use super::head_result::{self, Entity, Label, Wanted};
use crate::error::Error;
use crate::message::Message;

/// What became of a row. As JSON, it is a line of a batch's output.
#[derive(Debug, Serialize)]
pub struct Record {
    /// The row's.
    pub id: Value,
    /// The generated text, a classifier's best label, or a line for each entity.
    pub text: String,
    /// In a chat, that text as the assistant's message: its thinking, its content and its calls.
    pub message: Option<Reply>,
    /// The generated tokens, with the end token if one came.
    pub tokens: Vec<Token>,
    /// With the setting `logprobs`, each token's log-probability before any penalty or temperature.
    pub logprobs: Option<Vec<f32>>,
    /// With the setting `top_logprobs`, the likeliest tokens at each step, best first.
    pub top_logprobs: Option<Vec<Vec<Candidate>>>,
    /// With the setting `continuations`, the score of each, in their order.
    pub continuations: Option<Vec<Continued>>,
    /// From a classifier, each class in the model's order.
    pub labels: Option<Vec<Label>>,
    /// From a token classifier.
    pub entities: Option<Vec<Entity>>,
    /// From an embedder.
    pub embedding: Option<Vec<f32>>,
    /// Why the output ended. For those three it is `length` if the text was truncated, and else `stop`.
    pub finish_reason: Finish,
    /// The stop string that ended it.
    pub stop_string: Option<String>,
    /// Further beams, best first.
    pub alternatives: Vec<Alternative>,
    /// The beam score, or the probability of a classifier's best label. If there is only one, it is that one's logit.
    pub score: Option<f32>,
    /// The prompt, as the model saw it.
    pub prompt_tokens: Vec<Token>,
    /// With the setting `prompt_logprobs`, one for each of those tokens. The first has none.
    pub prompt_logprobs: Option<Vec<Option<f32>>>,
    /// With `top_logprobs` too, the likeliest tokens in the place of each. The first has none.
    pub prompt_top_logprobs: Option<Vec<Vec<Candidate>>>,
    /// The seed that was used.
    pub seed: Option<i64>,
    /// Everything that can shape the output.
    pub settings: Map<String, Value>,
    /// How long it took.
    pub timings: Timings,
    /// Why the row failed. The other fields hold what was generated until then.
    pub error: Option<Failure>,
    /// The row's.
    pub meta: Map<String, Value>,
    #[serde(skip)]
    satisfied: bool,
    /// What is probably not meant about the row, as a [`Message`]'s template.
    #[serde(skip)]
    pub(crate) caution: Option<&'static str>,
    /// Until a whole text has been read: what it is read for, and how it will have ended.
    #[serde(skip)]
    pub(crate) wanted: Option<(Wanted, Finish)>,
}

/// One of the likeliest tokens at a step.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// Its id.
    pub token: Token,
    /// Its text, with U+FFFD for bytes that are no whole character.
    pub text: String,
    /// Its log-probability before any penalty or temperature.
    pub logprob: f32,
}

impl Candidate {
    pub(crate) fn list(top: &[(Token, f32)], tokenizer: &Tokenizer) -> Vec<Self> {
        let text_of = |token| String::from_utf8_lossy(&tokenizer.bytes(token)).into();
        top.iter().map(|&(token, logprob)| Self { token, text: text_of(token), logprob }).collect()
    }
}

/// A continuation, and how likely it is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Continued {
    /// As it was given.
    pub text: String,
    /// The tokens that are scored.
    pub tokens: Vec<Token>,
    /// The sum of their log-probabilities.
    pub logprob: f32,
    /// Its share among the row's continuations. One that begins another counts only where it does not go on as that.
    pub probability: f32,
}

impl Continued {
    /// One that has not been scored yet.
    pub(crate) fn new(continuation: &Continuation) -> Self {
        let Continuation { text, tokens, .. } = continuation.clone();
        Self { text, tokens, logprob: f32::NAN, probability: f32::NAN }
    }
}

fn fill_in_scores(continuations: &mut [Continued], scores: &[Score]) {
    let best = scores.iter().map(|score| score.exclusive).fold(f64::NEG_INFINITY, f64::max);
    let mass: f64 = scores.iter().map(|score| libm::exp(score.exclusive - best)).sum();
    for (continuation, score) in continuations.iter_mut().zip(scores) {
        continuation.logprob = score.logprob as f32;
        continuation.probability = (libm::exp(score.exclusive - best) / mass) as f32;
    }
}

/// A beam other than the best.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Alternative {
    /// Its text.
    pub text: String,
    /// Its tokens.
    pub tokens: Vec<Token>,
    /// Why it ended.
    pub finish_reason: Finish,
    /// Its beam score.
    pub score: Option<f32>,
}

/// How long a row took.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Timings {
    /// Loading the engine.
    pub load_ms: f64,
    /// The passes until the first token.
    pub prompt_ms: f64,
    /// All later passes.
    pub decode_ms: f64,
    /// The passes that gave it logits.
    pub forward_passes: usize,
    /// The tokens of its prompt that it shared with an earlier row.
    pub cached_tokens: usize,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

impl Default for Record {
    fn default() -> Self {
        Self::new(Duration::ZERO)
    }
}

impl Record {
    /// The record of a request that has not run.
    pub(crate) fn new(load_time: Duration) -> Self {
        Self {
            id: Value::Null,
            text: String::new(),
            message: None,
            tokens: Vec::new(),
            logprobs: None,
            top_logprobs: None,
            continuations: None,
            labels: None,
            entities: None,
            embedding: None,
            finish_reason: Finish::Error,
            stop_string: None,
            alternatives: Vec::new(),
            score: None,
            prompt_tokens: Vec::new(),
            prompt_logprobs: None,
            prompt_top_logprobs: None,
            seed: None,
            settings: Map::new(),
            timings: Timings { load_ms: milliseconds(load_time), ..Timings::default() },
            error: None,
            meta: Map::new(),
            satisfied: true,
            caution: None,
            wanted: None,
        }
    }

    /// All that a record holds once its row has been prepared.
    pub(crate) fn copy_before_run(&self) -> Self {
        Self {
            id: self.id.clone(),
            continuations: self.continuations.clone(),
            prompt_tokens: self.prompt_tokens.clone(),
            seed: self.seed,
            settings: self.settings.clone(),
            timings: self.timings,
            meta: self.meta.clone(),
            caution: self.caution,
            wanted: self.wanted.clone(),
            ..Self::default()
        }
    }

    pub(crate) fn complete(&mut self, completion: Completion, tokenizer: &Tokenizer) {
        let Completion {
            mut outputs, prompt_logprobs, prompt_top_logprobs, continuations, values, error, timings, ..
        } = completion;
        let best = outputs.remove(0);
        let spelled = |step: Vec<_>| Candidate::list(&step, tokenizer);
        self.top_logprobs = best.top_logprobs.map(|steps| steps.into_iter().map(spelled).collect());
        self.prompt_top_logprobs =
            prompt_top_logprobs.map(|rest| [Vec::new()].into_iter().chain(rest).map(spelled).collect());
        self.prompt_logprobs =
            prompt_logprobs.map(|rest| [None].into_iter().chain(rest.into_iter().map(Some)).collect());
        fill_in_scores(self.continuations.as_deref_mut().unwrap_or_default(), &continuations);
        self.text = best.text;
        self.message = best.reply;
        self.stop_string = best.stop;
        self.tokens = best.tokens;
        self.logprobs = best.logprobs;
        self.finish_reason = best.finish;
        self.score = best.score;
        self.satisfied = best.satisfied;
        for other in outputs {
            let decode::Output { text, tokens, finish, score, .. } = other;
            self.alternatives.push(Alternative { text, tokens, finish_reason: finish, score });
        }
        self.timings.prompt_ms = milliseconds(timings.prompt);
        self.timings.decode_ms = milliseconds(timings.decode);
        self.timings.forward_passes = timings.forward_passes;
        self.timings.cached_tokens = timings.cached_tokens;
        if let Some(error) = error {
            self.fail(error.into());
        } else if let Some((wanted, finish)) = self.wanted.take() {
            self.finish_reason = finish;
            self.take_values(values, wanted);
        }
    }

    fn take_values(&mut self, mut values: Vec<f32>, wanted: Wanted) {
        match wanted {
            Wanted::Labels { names, is_multi_label, is_regression } => {
                let labels = self.labels.insert(head_result::labels(&names, &values, is_multi_label, is_regression));
                let best = &labels[kernels::argmax(&values) as usize];
                self.score = Some(if names.len() == 1 || is_regression { best.logit } else { best.probability });
                self.text = best.label.clone();
            }
            Wanted::Entities { names, text, places } => {
                let entities = self.entities.insert(head_result::entities(&names, &values, &text, &places));
                let line =
                    |entity: &Entity| format!("{}\t{}", entity.label, entity.text.replace(char::is_control, " "));
                self.text = Vec::from_iter(entities.iter().map(line)).join("\n");
            }
            Wanted::Embedding { dimensions, norms: [before, after] } => {
                head_result::normalize(&mut values, before);
                values.truncate(dimensions.unwrap_or(usize::MAX));
                head_result::normalize(&mut values, after);
                self.embedding = Some(values);
            }
        }
    }

    /// The numbers of a head: the embedding, the labels' logits, or the entities' probabilities.
    pub fn values(&self) -> Option<Vec<f32>> {
        let logits = || Some(self.labels.as_ref()?.iter().map(|label| label.logit).collect());
        let probabilities = || Some(self.entities.as_ref()?.iter().map(|entity| entity.probability).collect());
        self.embedding.clone().or_else(logits).or_else(probabilities)
    }

    /// What a head has given, for a shell: the best label, the logit of an only one, the entities, or a JSON list.
    pub fn plain_result(&self) -> Option<String> {
        match (&self.embedding, self.labels.as_deref()) {
            (Some(values), _) => Some(text::json::to_string(values)),
            (_, Some([only])) => Some(only.logit.to_string()),
            _ => (self.labels.is_some() || self.entities.is_some()).then(|| self.text.clone()),
        }
    }

    pub(crate) fn fail(&mut self, cause: Error) {
        self.continuations = None;
        self.error = Some(cause.into());
    }

    /// Why the row failed while it ran.
    pub fn cause(&self) -> Option<&Error> {
        self.error.as_ref().map(Failure::cause)
    }

    /// This record, or why its row failed while it ran.
    pub fn into_result(mut self) -> Result<Self, Error> {
        match self.error.take() {
            Some(failure) => Err(failure.into_cause()),
            None => Ok(self),
        }
    }

    /// The record as one line of JSON, with its line end.
    pub fn to_line(&self) -> String {
        text::json::to_string(self) + "\n"
    }

    /// The record as a JSON value, whose numbers have the digits that [`Record::to_line`] gives them.
    pub fn to_json(&self) -> Value {
        text::json::parse(self.to_line().as_bytes()).unwrap_or_else(|_| serde_json::json!(self))
    }

    /// What a user should know about the row, or about how its output ended.
    pub fn warning(&self) -> Option<Message> {
        if let Some(caution) = self.caution {
            return Some(Message::new(caution));
        }
        let counts = format!("{} prompt tokens, {} generated", self.prompt_tokens.len(), self.tokens.len());
        Some(match self.finish_reason {
            Finish::Error => return None,
            Finish::Context => Message::plain(format!("the context is full ({counts})"))
                .and(", so the output is cut off; raise {ctx_size}"),
            _ if self.satisfied => return None,
            Finish::Length => Message::new(
                "the output was cut off by the length limit before it met the constraint; raise {n_predict}",
            ),
            _ => Message::new("the output was cut off by a stop string before it met the constraint"),
        })
    }
}
