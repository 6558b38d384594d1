//! One side of a comparison: a set-up that runs here, or a record made elsewhere.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::engine::Engine;
use crate::files;
use crate::row::Row;

/// The fields of a result record that a comparison reads.
#[derive(Deserialize)]
pub struct Observed {
    pub prompt_tokens: Vec<u32>,
    pub tokens: Vec<u32>,
    pub logprobs: Option<Vec<f32>>,
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// Only in a record from transformers: the best candidates at each step, and the prompt as text.
    pub top_logprobs: Option<Vec<Vec<(u32, f32)>>>,
    pub prompt: Option<String>,
}

impl Observed {
    pub fn read(path: &Path) -> Result<Self> {
        serde_json::from_str(&files::read_text(path)?)
            .with_context(|| format!("{} is not one result record", path.display()))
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
}

pub fn logprobs(logits: &[f32]) -> Vec<f32> {
    let total = kernels::log_sum_exp(logits);
    logits.iter().map(|logit| logit - total).collect()
}
