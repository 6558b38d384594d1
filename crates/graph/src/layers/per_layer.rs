//! Per-layer embeddings: each token brings a small input for every block.

use super::activation::Activation;
use super::embedding::Embedding;
use super::linear::Linear;
use super::norm::Norm;
use crate::pass::{Lowered, Pass, Value};

pub(crate) struct PerLayerEmbedding {
    pub table: Embedding,
    /// From the token's main embedding.
    pub projection: Linear,
    /// Of each block's part of that.
    pub norm: Norm,
}

impl PerLayerEmbedding {
    /// The inputs of all blocks side by side, for the main embeddings `x`.
    pub fn forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>, rows: &Lowered) -> Value<'a> {
        let own = pass.embed(&self.table, rows.tokens.clone(), &x.owners);
        let projected = pass.linear(x, &self.projection);
        let projected = pass.scale(&projected, (x.width() as f32).sqrt().recip());
        let projected = pass.norm(&projected, &self.norm);
        let sum = pass.add(&projected, &own);
        pass.scale(&sum, std::f32::consts::FRAC_1_SQRT_2)
    }
}

/// A block's layer that lets its per-layer input in.
pub(crate) struct PerLayerGate {
    pub activation: Activation,
    pub gate: Linear,
    pub output: Linear,
}

impl PerLayerGate {
    /// `inputs` are those of all blocks, and this is block number `block`.
    pub fn forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>, inputs: &Value<'a>, block: usize) -> Value<'a> {
        let gate = pass.linear(x, &self.gate);
        let gated = pass.activate(self.activation, &gate, Some(&inputs.part(block, gate.width())));
        pass.linear(&gated, &self.output)
    }
}
