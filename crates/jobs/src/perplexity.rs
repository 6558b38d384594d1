//! Perplexity by llama.cpp's method: whole chunks, each scored on its second half.

use std::fmt;
use std::num::NonZeroUsize;

use engine::{Engine, Error, Task, Token};
use serde_json::{Value, json};
use text::Encoding;

use crate::agreement::{Agreement, logprobs};
use crate::errors::Result;
use crate::setup::Setup;

const MIN_CHUNK_TOKENS: usize = 4;

/// How to measure perplexity on a text.
pub struct Perplexity {
    /// The tokens in a chunk; llama.cpp has 512.
    pub chunk_tokens: usize,
    /// How many of the first chunks are scored; `None` is all.
    pub max_chunks: Option<NonZeroUsize>,
}

impl Perplexity {
    /// Scores `text` with `setup`, and measures how far the predictions of `other` are from that one's.
    pub fn run(&self, text: &str, setup: &Setup, other: Option<Setup>) -> Result<Scores> {
        if self.chunk_tokens < MIN_CHUNK_TOKENS {
            return Err(Error::Argument(format!("a chunk needs {MIN_CHUNK_TOKENS} tokens or more")));
        }
        let engine = load(setup)?;
        let other = other.map(|other| load(&other.or_model_of(setup))).transpose()?;
        let chunks = self.chunks(&engine, text)?;
        if let Some(other) = &other
            && (other.model().vocabulary_size() != engine.model().vocabulary_size()
                || self.chunks(other, text)? != chunks)
        {
            refuse!("the two models have different vocabularies, so their predictions cannot be compared");
        }
        let progress = setup.access.observer.begin(Task::Chunks);
        let mut scores = Scores::default();
        for chunk in &chunks {
            progress.update(scores.chunks as u64, Some(chunks.len() as u64));
            scores.add(&engine, other.as_ref(), chunk)?;
            if progress.is_cancelled() {
                return Err(Error::Interrupted);
            }
        }
        Ok(scores)
    }

    /// Each chunk starts with BOS, if the model has one, in place of its first token.
    fn chunks(&self, engine: &Engine, text: &str) -> Result<Vec<Vec<Token>>> {
        let size = self.chunk_tokens;
        let encode = |text| engine.tokenizer().encode(text, Encoding { bos: true, eos: false, parse_special: false });
        let tokens = encode(text)?;
        let bos = encode("")?;
        if tokens.len() < size {
            let problem = format!("the text has {} tokens, less than one chunk of {size}", tokens.len());
            return Err(Error::advising(problem, "give more text, or lower {ctx_size}"));
        }
        let chunks = tokens.chunks_exact(size).take(self.max_chunks.map_or(usize::MAX, usize::from));
        Ok(chunks.map(|chunk| [&bos, &chunk[bos.len()..]].concat()).collect())
    }
}

fn load(setup: &Setup) -> Result<Engine> {
    let engine = setup.load()?;
    if engine.model().has_encoder() {
        refuse!(
            "perplexity needs a decoder-only model: an encoder-decoder scores a target for a source, not a running text"
        );
    }
    Ok(engine)
}

/// How well a text was predicted. It shows as lines for people.
#[derive(Default)]
pub struct Scores {
    chunks: usize,
    /// These have an entry for each scored token.
    surprises: Vec<f64>,
    other_surprises: Vec<f64>,
    agreements: Vec<Agreement>,
}

impl Scores {
    fn add(&mut self, engine: &Engine, other: Option<&Engine>, chunk: &[Token]) -> Result<()> {
        self.chunks += 1;
        let (read, scored) = chunk.split_at(chunk.len() / 2 + 1);
        let surprise = |token: Token, logits: &[f32]| f64::from(kernels::log_sum_exp(logits) - logits[token as usize]);
        let Some(other) = other else {
            self.surprises.extend(engine.score(None, read, scored, surprise)?);
            return Ok(());
        };
        let first =
            engine.score(None, read, scored, move |token, logits| (surprise(token, logits), logprobs(logits)))?;
        self.surprises.extend(first.iter().map(|(surprise, _)| surprise));
        let mut predictions = first.into_iter().map(|(_, prediction)| prediction);
        let compare = move |token, logits: &[f32]| {
            (surprise(token, logits), Agreement::of(&predictions.next().unwrap_or_default(), &logprobs(logits)))
        };
        for (surprise, agreement) in other.score(None, read, scored, compare)? {
            self.other_surprises.push(surprise);
            self.agreements.push(agreement);
        }
        Ok(())
    }

    /// Its figures, for programs.
    pub fn to_json(&self) -> Value {
        let own = Estimate::of(&self.surprises).exponentiated();
        let tokens = self.surprises.len();
        let mut summary =
            json!({"perplexity": own.value, "standard_error": own.error, "tokens": tokens, "chunks": self.chunks});
        if let Some(Distance { perplexity, divergence, largest, agreed }) = self.distance() {
            summary["vs"] = json!({
                "perplexity": perplexity.value,
                "standard_error": perplexity.error,
                "kl_divergence": divergence.value,
                "kl_divergence_standard_error": divergence.error,
                "largest_kl_divergence": largest,
                "top_1_agreement": agreed,
            });
        }
        summary
    }

    fn distance(&self) -> Option<Distance> {
        let divergences: Vec<_> = self.agreements.iter().map(|agreement| agreement.divergence).collect();
        let agreed = self.agreements.iter().filter(|agreement| agreement.has_same_best).count();
        Some(Distance {
            largest: divergences.iter().copied().reduce(f64::max)?,
            perplexity: Estimate::of(&self.other_surprises).exponentiated(),
            divergence: Estimate::of(&divergences),
            agreed: agreed as f64 / divergences.len() as f64,
        })
    }
}

/// How far the other set-up is from the first.
struct Distance {
    perplexity: Estimate,
    divergence: Estimate,
    largest: f64,
    agreed: f64,
}

impl fmt::Display for Scores {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let own = Estimate::of(&self.surprises).exponentiated();
        write!(out, "perplexity: {own:.4} over {} tokens in {} chunks", self.surprises.len(), self.chunks)?;
        let Some(Distance { perplexity, divergence, largest, agreed }) = self.distance() else { return Ok(()) };
        write!(out, "\nperplexity of the other set-up: {perplexity:.4}")?;
        write!(out, "\nKL divergence from the first: mean {divergence:.6}, largest {largest:.6}")?;
        write!(out, "\ntop-1 agreement: {:.1}%", 100.0 * agreed)
    }
}

/// A value with its standard error.
struct Estimate {
    value: f64,
    error: f64,
}

impl Estimate {
    /// The mean.
    fn of(samples: &[f64]) -> Self {
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / count;
        Self { value: mean, error: (variance / (count - 1.0).max(1.0)).sqrt() }
    }

    fn exponentiated(self) -> Self {
        let value = libm::exp(self.value);
        Self { value, error: value * self.error }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let digits = out.precision().unwrap_or(4);
        write!(out, "{:.digits$} +/- {:.digits$}", self.value, self.error)
    }
}
