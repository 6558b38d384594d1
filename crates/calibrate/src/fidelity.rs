//! How near a quantised model's results are to the unquantised one's.

use graph::{Model, Passage, Purpose};

/// How two results are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// Kullback-Leibler's divergence over the tokens or the labels, from the unquantised model.
    Divergence,
    /// One less the cosine of two embeddings.
    CosineDistance,
    /// The mean squared error of scores that are no distribution.
    SquaredError,
}

/// A mean over the held-out results. A generator has one for each token of an answer, or of a passage without one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fidelity {
    /// What `distance` is.
    pub measure: Measure,
    /// From the unquantised model.
    pub distance: f64,
    /// The share of results in which both models have the same best token or label.
    pub same_best: f64,
    /// Their number.
    pub results: usize,
}

impl Fidelity {
    pub(crate) fn new(model: &Model) -> Self {
        let measure = match model.purpose() {
            None | Some(Purpose::Embed) => Measure::CosineDistance,
            _ if model.head().is_multi_label || model.head().is_regression || model.head().labels.len() == 1 => {
                Measure::SquaredError
            }
            _ => Measure::Divergence,
        };
        Self { measure, distance: 0.0, same_best: 0.0, results: 0 }
    }

    /// Takes one more result.
    pub(crate) fn add(&mut self, exact: &[f32], rounded: &[f32]) {
        let sum = |term: &dyn Fn(f32, f32) -> f32| {
            exact.iter().zip(rounded).map(|(&a, &b)| f64::from(term(a, b))).sum::<f64>()
        };
        let distance = match self.measure {
            Measure::Divergence => {
                let [of_exact, of_rounded] = [exact, rounded].map(kernels::log_sum_exp);
                sum(&|a, b| libm::expf(a - of_exact) * ((a - of_exact) - (b - of_rounded)))
            }
            Measure::CosineDistance => 1.0 - sum(&|a, b| a * b) / (sum(&|a, _| a * a) * sum(&|_, b| b * b)).sqrt(),
            Measure::SquaredError => sum(&|a, b| (a - b) * (a - b)) / exact.len() as f64,
        };
        let is_same = kernels::argmax(exact) == kernels::argmax(rounded);
        self.results += 1;
        // A model that gives NaN is as far off as can be.
        let distance = if distance.is_nan() { f64::from(f32::MAX) } else { distance.max(0.0) };
        self.distance += (distance - self.distance) / self.results as f64;
        self.same_best += (f64::from(is_same) - self.same_best) / self.results as f64;
    }
}

/// For each row of results that `passages` give, whether it counts.
pub(crate) fn judged_rows(model: &Model, passages: &[Passage]) -> impl Iterator<Item = bool> {
    let mut rows = Vec::new();
    for Passage { prompt, answer, .. } in passages.iter().filter(|_| model.check_generates().is_ok()) {
        if !model.has_encoder() {
            rows.resize(rows.len() + prompt.len() - 1, answer.is_empty());
        }
        rows.resize(rows.len() + answer.len().max(1), true);
    }
    // All of a head's count.
    rows.into_iter().chain(std::iter::repeat(true))
}
