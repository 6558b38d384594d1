//! The steps between the logits and the draw, and the rules of those that remove candidates.

use serde::{Deserialize, Serialize};

use crate::candidates::{Candidates, count_to_reach};

/// One step between the logits and the draw, under llama.cpp's name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// The repetition, presence and frequency penalties.
    Penalties,
    /// The penalty for extending a repeated run.
    Dry,
    /// Keeps logits within some deviations of the top.
    TopNSigma,
    /// Keeps the likeliest tokens, by count.
    TopK,
    /// Keeps the most typical tokens.
    #[serde(rename = "typ_p", alias = "typical", alias = "typical_p", alias = "typ")]
    Typical,
    /// Keeps the likeliest tokens, by mass.
    #[serde(alias = "nucleus")]
    TopP,
    /// Keeps tokens with some share of the top probability.
    MinP,
    /// Sometimes removes the likeliest tokens.
    Xtc,
    /// Divides the logits.
    #[serde(alias = "temp")]
    Temperature,
}

impl Stage {
    /// llama.cpp's order.
    pub const LLAMA_CPP: &[Self] = {
        use Stage::*;
        &[Penalties, Dry, TopNSigma, TopK, Typical, TopP, MinP, Xtc, Temperature]
    };
    /// transformers' order.
    pub const TRANSFORMERS: &[Self] = {
        use Stage::*;
        &[Penalties, Dry, Temperature, TopNSigma, TopK, TopP, MinP, Typical, Xtc]
    };
}

/// The settings of the stages that remove candidates. By default all are off.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Truncation {
    /// 0 is off.
    pub top_k: usize,
    /// Keeps the likeliest tokens up to this mass.
    pub top_p: f32,
    /// Keeps tokens with this share of the top probability.
    pub min_p: f32,
    /// Keeps the most typical tokens up to this mass.
    pub typical: f32,
    /// 0 or less is off.
    pub top_n_sigma: f32,
    /// How often XTC removes the likeliest tokens.
    pub xtc_probability: f32,
    /// The probability from which XTC counts a token as likely.
    pub xtc_threshold: f32,
    /// Top-k and typical keep tokens that tie with the last one kept, as in transformers.
    pub keep_ties: bool,
}

impl Default for Truncation {
    fn default() -> Self {
        Self {
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            typical: 1.0,
            top_n_sigma: 0.0,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            keep_ties: false,
        }
    }
}

impl Truncation {
    /// Whether `stage` removes candidates at this step. `draw` gives a random number from 0 to 1.
    pub(crate) fn is_on(&self, stage: Stage, draw: impl FnOnce() -> f32) -> bool {
        match stage {
            Stage::TopK => self.top_k > 0,
            Stage::TopP => self.top_p < 1.0,
            Stage::MinP => self.min_p > 0.0,
            Stage::Typical => self.typical < 1.0,
            Stage::TopNSigma => self.top_n_sigma > 0.0,
            Stage::Xtc => draw() < self.xtc_probability,
            Stage::Penalties | Stage::Dry | Stage::Temperature => false,
        }
    }

    pub(crate) fn apply(&self, stage: Stage, candidates: &mut Candidates) {
        match stage {
            Stage::TopK => candidates.top_k(self.top_k, self.keep_ties),
            Stage::TopP => candidates.top_p(self.top_p),
            Stage::MinP => candidates.min_p(self.min_p),
            Stage::Typical => candidates.typical(self.typical, self.keep_ties),
            Stage::TopNSigma => candidates.top_n_sigma(self.top_n_sigma),
            Stage::Xtc => candidates.exclude_top(self.xtc_threshold),
            Stage::Penalties | Stage::Dry | Stage::Temperature => {}
        }
    }
}

impl Candidates {
    fn top_p(&mut self, mass: f32) {
        self.keep(count_to_reach(self.probabilities(), mass.into()));
    }

    fn min_p(&mut self, share: f32) {
        self.keep_from(self.scored[0].1 + kernels::maths::ln(share));
    }

    fn top_n_sigma(&mut self, deviations: f32) {
        let mean_of = |term: &dyn Fn(f64) -> f64| {
            self.scored.iter().map(|&(_, score)| term(score.into())).sum::<f64>() / self.scored.len() as f64
        };
        let mean = mean_of(&|score| score);
        self.keep_from(self.scored[0].1 - deviations * mean_of(&|score| (score - mean).powi(2)).sqrt() as f32);
    }

    /// Keeps the tokens whose surprise is nearest the entropy. The most likely one can be lost.
    fn typical(&mut self, mass: f32, keep_ties: bool) {
        let probabilities = self.probabilities();
        let entropy: f64 = probabilities.iter().filter(|&&p| p > 0.0).map(|&p| -p * libm::log(p)).sum();
        let distance = |index: usize| (-libm::log(probabilities[index]) - entropy).abs();
        let mut order: Vec<_> = (0..probabilities.len()).collect();
        order.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        let mut count = count_to_reach(order.iter().map(|&index| probabilities[index]), mass.into()).min(order.len());
        if keep_ties {
            count = order.partition_point(|&index| distance(index) <= distance(order[count - 1]));
        }
        order.truncate(count.max(self.least));
        order.sort_unstable();
        self.scored = order.into_iter().map(|index| self.scored[index]).collect();
    }

    /// XTC: of the tokens at or above `threshold`, only the least likely stays.
    fn exclude_top(&mut self, threshold: f32) {
        let likely = self.probabilities().partition_point(|&probability| probability >= threshold.into());
        if self.scored.len() + 1 - likely >= self.least {
            self.scored.drain(..likely.saturating_sub(1));
        }
    }
}
