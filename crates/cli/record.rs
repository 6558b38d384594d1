//! The result record: one shape for every model and way of decoding.

use std::time::Duration;

use decode::{Completion, Finish, Output};
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Serialize)]
pub struct Record {
    pub id: Value,
    pub text: String,
    pub tokens: Vec<u32>,
    pub logprobs: Option<Vec<f32>>,
    pub finish_reason: Finish,
    alternatives: Vec<Alternative>,
    score: Option<f32>,
    pub prompt_tokens: Vec<u32>,
    pub seed: Option<i64>,
    pub settings: Map<String, Value>,
    timings: Timings,
    pub error: Option<String>,
    pub meta: Map<String, Value>,
    #[serde(skip)]
    satisfied: bool,
}

#[derive(Serialize)]
struct Alternative {
    text: String,
    tokens: Vec<u32>,
    finish_reason: Finish,
    score: Option<f32>,
}

#[derive(Default, Serialize)]
struct Timings {
    load_ms: f64,
    prompt_ms: f64,
    decode_ms: f64,
    forward_passes: usize,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

impl Record {
    /// The record of a request that has not run.
    pub fn new(load_time: Duration) -> Self {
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
        }
    }

    pub fn complete(&mut self, Completion { mut outputs, error, timings, .. }: Completion) {
        let best = outputs.remove(0);
        (self.text, self.tokens, self.logprobs) = (best.text, best.tokens, best.logprobs);
        (self.finish_reason, self.score, self.satisfied) = (best.finish, best.score, best.satisfied);
        let alternative =
            |Output { text, tokens, finish, score, .. }| Alternative { text, tokens, finish_reason: finish, score };
        self.alternatives = outputs.into_iter().map(alternative).collect();
        self.error = error.map(|error| error.to_string());
        (self.timings.prompt_ms, self.timings.decode_ms) = (milliseconds(timings.prompt), milliseconds(timings.decode));
        self.timings.forward_passes = timings.forward_passes;
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a record has only string keys") + "\n"
    }

    /// What a user should know about how the output ended.
    pub fn warning(&self) -> Option<String> {
        let (prompt, output) = (self.prompt_tokens.len(), self.tokens.len());
        match self.finish_reason {
            Finish::Error => None,
            Finish::Context => Some(format!(
                "the context is full ({prompt} prompt tokens, {output} generated), so the output is cut off; raise -c"
            )),
            _ if self.satisfied => None,
            Finish::Length => {
                Some("the output was cut off by the length limit before it met the constraint; raise -n".into())
            }
            _ => Some("the output was cut off by a stop string before it met the constraint".into()),
        }
    }

    pub fn speed_summary(&self) -> String {
        let Timings { load_ms, prompt_ms, decode_ms, forward_passes } = self.timings;
        let (prompt, output) = (self.prompt_tokens.len(), self.tokens.len());
        let rate = |tokens: usize, time: f64| {
            if time > 0.0 { format!(" ({:.1} tokens/s)", 1000.0 * tokens as f64 / time) } else { String::new() }
        };
        format!(
            "load: {load_ms:.0} ms; prompt: {prompt} tokens{}; output: {output} tokens in {forward_passes} forward passes{}",
            rate(prompt, prompt_ms),
            rate(output.saturating_sub(1), decode_ms),
        )
    }
}
