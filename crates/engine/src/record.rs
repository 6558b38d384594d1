//! The result record: one shape for every model and way of decoding.

use std::time::Duration;

use decode::{Completion, Finish};
use graph::Token;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Error, Message};

/// What became of a row. As JSON, it is a line of a batch's output.
#[derive(Debug, Serialize)]
pub struct Record {
    /// The row's.
    pub id: Value,
    /// The generated text.
    pub text: String,
    /// The generated tokens, with the end token if one came.
    pub tokens: Vec<Token>,
    /// With the setting `logprobs`, each token's log-probability before any penalty or temperature.
    pub logprobs: Option<Vec<f32>>,
    /// Why the output ended.
    pub finish_reason: Finish,
    /// Further beams, best first.
    pub alternatives: Vec<Alternative>,
    /// The beam score.
    pub score: Option<f32>,
    /// The prompt, as the model saw it.
    pub prompt_tokens: Vec<Token>,
    /// The seed that was used.
    pub seed: Option<i64>,
    /// Everything that can shape the output.
    pub settings: Map<String, Value>,
    /// How long it took.
    pub timings: Timings,
    /// Why the row failed. The other fields hold what was generated until then.
    pub error: Option<String>,
    /// The row's.
    pub meta: Map<String, Value>,
    #[serde(skip)]
    satisfied: bool,
    #[serde(skip)]
    cause: Option<Error>,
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
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

impl Record {
    /// The record of a request that has not run.
    pub(crate) fn new(load_time: Duration) -> Self {
        Self {
            id: Value::Null,
            text: String::new(),
            tokens: Vec::new(),
            logprobs: None,
            finish_reason: Finish::Error,
            alternatives: Vec::new(),
            score: None,
            prompt_tokens: Vec::new(),
            seed: None,
            settings: Map::new(),
            timings: Timings { load_ms: milliseconds(load_time), ..Timings::default() },
            error: None,
            meta: Map::new(),
            satisfied: true,
            cause: None,
        }
    }

    pub(crate) fn complete(&mut self, Completion { mut outputs, error, timings, .. }: Completion) {
        let best = outputs.remove(0);
        self.text = best.text;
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
        if let Some(error) = error {
            self.fail(error.into());
        }
    }

    pub(crate) fn fail(&mut self, cause: Error) {
        self.error = Some(cause.to_string());
        self.cause = Some(cause);
    }

    /// Why the row failed while it ran.
    pub fn cause(&self) -> Option<&Error> {
        self.cause.as_ref()
    }

    /// This record, or why its row failed while it ran.
    pub fn into_result(mut self) -> Result<Self, Error> {
        match self.cause.take() {
            Some(cause) => Err(cause),
            None => Ok(self),
        }
    }

    /// The record as one line of JSON, with its line end.
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a record has only string keys") + "\n"
    }

    /// What a user should know about how the output ended.
    pub fn warning(&self) -> Option<Message> {
        let counts = format!("{} prompt tokens, {} generated", self.prompt_tokens.len(), self.tokens.len());
        let template = match self.finish_reason {
            Finish::Error => return None,
            Finish::Context => &format!("the context is full ({counts}), so the output is cut off; raise {{ctx_size}}"),
            _ if self.satisfied => return None,
            Finish::Length => {
                "the output was cut off by the length limit before it met the constraint; raise {n_predict}"
            }
            _ => "the output was cut off by a stop string before it met the constraint",
        };
        Some(Message::new(template))
    }
}
