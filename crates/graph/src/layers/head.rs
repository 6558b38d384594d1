//! The output head.

use super::linear::Linear;
use crate::matrix::Floats;
use crate::pass::{Pass, Value};

pub(crate) struct Head {
    linear: Linear,
    /// What the logits are divided by.
    pub divisor: f32,
    /// Logits become `cap * tanh(logit / cap)`.
    pub soft_cap: Option<f32>,
    /// If calibration has balanced the matrix, the state's product with these is added to every logit.
    pub offset: Option<Floats>,
}

impl Head {
    pub fn new(linear: Linear) -> Self {
        Self { linear, divisor: 1.0, soft_cap: None, offset: None }
    }

    /// The first `final_rows` rows are the model's own output. The rest are early layers', of which transformers' DoLa
    /// takes the plain product.
    pub fn forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>, final_rows: usize) -> Value<'a> {
        let logits = pass.linear(x, &self.linear);
        if self.divisor == 1.0 && self.soft_cap.is_none() && self.offset.is_none() {
            return logits;
        }
        // Always on the CPU, where the logits go anyway.
        let sources: Vec<_> = [&logits].into_iter().chain(self.offset.as_ref().map(|_| x)).collect();
        pass.map_rows(&sources, move |sources, row, out| {
            let divisor = if row < final_rows { self.divisor } else { 1.0 };
            let terms = self.offset.iter().flat_map(|offset| offset.iter().zip(sources[1].row(row)));
            // An empty sum is minus zero, which changes no bit.
            let offset: f32 = terms.map(|(weight, state)| weight * state).sum();
            for (out, logit) in out.iter_mut().zip(sources[0].row(row)) {
                *out = (logit + offset) / divisor;
            }
            if let Some(cap) = self.soft_cap.filter(|_| row < final_rows) {
                kernels::soft_cap(out, cap);
            }
        })
    }
}
