//! The feed-forward layer, plain or gated.

use kernels::Activation;

use super::linear::Linear;
use crate::Error;
use crate::loader::Loader;
use crate::pass::{Pass, Value};

pub(crate) struct FeedForward {
    activation: Activation,
    gate: Option<Linear>,
    up: Linear,
    down: Linear,
}

impl FeedForward {
    /// `down(activation(up(x)))`, from the tensors `PREFIX_up` and `PREFIX_down`.
    pub fn plain(loader: &mut Loader, prefix: &str, width: usize, activation: Activation) -> Result<Self, Error> {
        let inner = loader.size("feed_forward_length", None)?;
        let up = Linear::load(loader, &format!("{prefix}_up"), width, inner)?;
        let down = Linear::load(loader, &format!("{prefix}_down"), inner, width)?;
        Ok(Self { activation, gate: None, up, down })
    }

    /// `down(activation(gate(x)) * up(x))`, which also takes `PREFIX_gate`.
    pub fn gated(loader: &mut Loader, prefix: &str, width: usize, activation: Activation) -> Result<Self, Error> {
        let inner = loader.size("feed_forward_length", None)?;
        let gate = Linear::load(loader, &format!("{prefix}_gate"), width, inner)?;
        Ok(Self { gate: Some(gate), ..Self::plain(loader, prefix, width, activation)? })
    }

    pub fn forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>) -> Value<'a> {
        let activated = if let Some(gate) = &self.gate {
            let [gate, up] = pass.linears(x, [gate, &self.up]);
            pass.activate(self.activation, &gate, Some(&up))
        } else {
            let up = pass.linear(x, &self.up);
            pass.activate(self.activation, &up, None)
        };
        pass.linear(&activated, &self.down)
    }
}
