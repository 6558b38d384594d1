//! The places where a pass multiplies by weights, for those who stop it there.

use ggml::Tensor;
use kernels::{Pool, Rows};

use super::value::Value;
use crate::matrix::Target;

/// Some matrices that share an input.
pub(crate) struct Site<'a> {
    /// What the multiplication gives.
    pub output: Tensor,
    pub input: Value<'a>,
    pub targets: Vec<&'a Target>,
    /// What the output is added to, and what it is multiplied by before.
    pub residual: Option<(Value<'a>, f32)>,
    pub routing: Option<Routing<'a>>,
}

type Widening<'a> = dyn Fn(&Pool, usize, Rows) -> Vec<f32> + 'a;

/// For the matrices of experts.
pub(crate) struct Routing<'a> {
    pub logits: Value<'a>,
    /// How many experts each token takes.
    pub used: usize,
    /// What an expert makes of the site's input before these matrices get it.
    pub widening: Option<Box<Widening<'a>>>,
}

impl<'a> Site<'a> {
    pub fn new(output: Tensor, input: &Value<'a>, targets: impl IntoIterator<Item = &'a Target>) -> Self {
        Self { output, input: input.clone(), targets: targets.into_iter().collect(), residual: None, routing: None }
    }
}
