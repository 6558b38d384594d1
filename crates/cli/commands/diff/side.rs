//! One side of a comparison: a set-up that runs here, or a record made elsewhere.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::engine::Engine;
use crate::files;
use crate::row::Row;

/// Log-probabilities this close count as the same.
pub const TOLERANCE: f32 = 0.002;
const CANDIDATES: usize = 5;

/// The fields of a result record that a comparison reads.
#[derive(Deserialize)]
pub struct Observed {
    pub prompt_tokens: Vec<u32>,
    pub tokens: Vec<u32>,
    pub logprobs: Option<Vec<f32>>,
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// The best candidates at each step.
    pub top_logprobs: Option<Vec<Vec<(u32, f32)>>>,
    /// Only in a record from transformers.
    pub prompt: Option<String>,
}

impl Observed {
    pub fn read(path: &Path) -> Result<Self> {
        let refusal = || format!("{} is not one result record", path.display());
        let observed: Self = serde_json::from_str(&files::read_text(path)?).with_context(refusal)?;
        if observed.logprobs.as_ref().is_some_and(|logprobs| logprobs.len() != observed.tokens.len()) {
            bail!("{}: its logprobs are not as many as its tokens", refusal());
        }
        Ok(observed)
    }

    pub fn generate(engine: &mut Engine, row: &Row, seed: u32) -> Result<Self> {
        let mut prepared = engine.prepare(row, Path::new(""), || seed)?;
        prepared.request.logprobs = true;
        let record = engine.run(prepared, |_| Ok(()))?;
        if let Some(error) = record.error {
            bail!("{error}");
        }
        let (prompt_tokens, tokens, logprobs, settings) =
            (record.prompt_tokens, record.tokens, record.logprobs, record.settings);
        Ok(Self { prompt_tokens, tokens, logprobs, settings, top_logprobs: None, prompt: None })
    }

    /// Adds the best candidates at each step, from the `engine` that generated this.
    pub fn with_candidates(mut self, engine: &mut Engine) -> Result<Self> {
        let mut steps = Vec::new();
        engine.replay(None, &self.prompt_tokens, &self.tokens, |_, logits| {
            steps.push(kernels::top_k(&logprobs(logits), CANDIDATES));
        })?;
        self.top_logprobs = Some(steps);
        Ok(self)
    }

    pub fn candidates_at(&self, step: usize) -> &[(u32, f32)] {
        self.top_logprobs.as_ref().and_then(|steps| steps.get(step)).map_or(&[], Vec::as_slice)
    }

    /// Every token whose log-probability at `step` is known, with it.
    pub fn stated_at(&self, step: usize) -> Vec<(u32, f32)> {
        let mut stated = self.candidates_at(step).to_vec();
        if let Some(logprobs) = &self.logprobs
            && stated.iter().all(|&(token, _)| token != self.tokens[step])
        {
            stated.push((self.tokens[step], logprobs[step]));
        }
        stated
    }
}

pub fn logprobs(logits: &[f32]) -> Vec<f32> {
    let total = kernels::log_sum_exp(logits);
    logits.iter().map(|logit| logit - total).collect()
}
