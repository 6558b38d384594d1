//! How near a quantised model's predictions are to the unquantised one's.

use graph::{Model, Passage};

/// A mean over the held-out tokens: those of the answers, or all of a passage that has none.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Fidelity {
    /// Kullback-Leibler, from the unquantised model.
    pub divergence: f64,
    /// The share of tokens at which both models have the same best one.
    pub same_best: f64,
    /// Their number.
    pub tokens: usize,
}

impl Fidelity {
    /// Takes one more token's logits.
    pub(crate) fn add(&mut self, exact: &[f32], rounded: &[f32]) {
        let [exact_total, rounded_total] = [exact, rounded].map(kernels::log_sum_exp);
        let term = |(a, b): (&f32, &f32)| libm::expf(a - exact_total) * ((a - exact_total) - (b - rounded_total));
        let divergence: f64 = exact.iter().zip(rounded).map(term).map(f64::from).sum();
        let is_same = kernels::argmax(exact) == kernels::argmax(rounded);
        self.tokens += 1;
        // A model that gives NaN is as far off as can be.
        let divergence = if divergence.is_nan() { f64::from(f32::MAX) } else { divergence.max(0.0) };
        self.divergence += (divergence - self.divergence) / self.tokens as f64;
        self.same_best += (f64::from(is_same) - self.same_best) / self.tokens as f64;
    }
}

/// For each row of logits that `passages` give, whether it counts.
pub(crate) fn judged_rows(model: &Model, passages: &[Passage]) -> Vec<bool> {
    let mut rows = Vec::new();
    for Passage { prompt, answer } in passages {
        if !model.has_encoder() {
            rows.resize(rows.len() + prompt.len() - 1, answer.is_empty());
        }
        rows.resize(rows.len() + answer.len().max(1), true);
    }
    rows
}
