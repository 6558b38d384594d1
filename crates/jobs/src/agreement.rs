//! How alike two predictions of one token are.

pub(crate) struct Agreement {
    pub has_same_best: bool,
    /// Kullback-Leibler, from the first to the second.
    pub divergence: f64,
}

impl Agreement {
    /// `a` and `b` are log-probabilities.
    pub fn of(a: &[f32], b: &[f32]) -> Self {
        let divergence: f64 = a.iter().zip(b).map(|(&a, b)| f64::from(libm::expf(a) * (a - b))).sum();
        Self { has_same_best: kernels::argmax(a) == kernels::argmax(b), divergence: divergence.max(0.0) }
    }
}

pub(crate) fn logprobs(logits: &[f32]) -> Vec<f32> {
    let total = kernels::log_sum_exp(logits);
    logits.iter().map(|logit| logit - total).collect()
}
