//! One side of a comparison: a set-up that runs here, or a record made elsewhere.

use engine::{Engine, Record, Row};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::agreement::logprobs;
use crate::errors::{Context, Result, input};

/// Log-probabilities this close count as the same.
pub const TOLERANCE: f32 = 0.002;
const CANDIDATES: usize = 5;

/// Tokens with their log-probabilities.
type Candidates = Vec<(u32, f32)>;

/// The fields of a result record that a comparison reads.
#[derive(Deserialize)]
pub struct Observed {
    pub prompt_tokens: Vec<u32>,
    pub tokens: Vec<u32>,
    pub logprobs: Option<Vec<f32>>,
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// The best candidates at each step.
    #[serde(default, deserialize_with = "candidates")]
    pub top_logprobs: Option<Vec<Candidates>>,
    /// Only in a record from transformers.
    pub prompt: Option<String>,
}

/// A record has objects here, and the script for transformers writes pairs.
fn candidates<'de, D: Deserializer<'de>>(parser: D) -> Result<Option<Vec<Candidates>>, D::Error> {
    #[derive(Deserialize)]
    struct Candidate {
        token: u32,
        logprob: f32,
    }
    let pairs = |step: Vec<Candidate>| step.into_iter().map(|Candidate { token, logprob }| (token, logprob)).collect();
    Ok(Option::<Vec<_>>::deserialize(parser)?.map(|steps| steps.into_iter().map(pairs).collect()))
}

impl Observed {
    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let refusal = || format!("{name} is not one result record");
        let observed: Self = serde_json::from_str(text).map_err(input).context(refusal)?;
        if observed.logprobs.as_ref().is_some_and(|logprobs| logprobs.len() != observed.tokens.len()) {
            refuse!("{}: its logprobs are not as many as its tokens", refusal());
        }
        Ok(observed)
    }

    pub fn generate(engine: &Engine, mut row: Row) -> Result<Self> {
        row.settings.logprobs = Some(true);
        let Record { prompt_tokens, tokens, logprobs, settings, .. } = engine.complete(row)?;
        Ok(Self { prompt_tokens, tokens, logprobs, settings, top_logprobs: None, prompt: None })
    }

    /// Adds the best candidates at each step, from the `engine` that generated this.
    pub fn with_candidates(mut self, engine: &Engine) -> Result<Self> {
        let best = |_, logits: &[f32]| kernels::top_k(&logprobs(logits), CANDIDATES);
        self.top_logprobs = Some(engine.score(None, &self.prompt_tokens, &self.tokens, best)?);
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
