//! The dense feed-forward layer, plain or gated.

use super::activation::Activation;
use super::linear::Linear;
use crate::Error;
use crate::loader::Loader;
use crate::pass::{Pass, Value};

enum Widening {
    Plain(Linear),
    Gated {
        gate: Linear,
        up: Linear,
    },
    /// One matrix gives the gate and then the values, and adapters change it as one.
    Fused(Linear),
}

pub(crate) struct Mlp {
    activation: Activation,
    widening: Widening,
    down: Linear,
}

/// The tensors of one layer: `PREFIX_upSUFFIX` and so on.
pub(crate) struct MlpTensors {
    pub prefix: String,
    pub suffix: &'static str,
    pub width: usize,
    pub inner: usize,
}

impl MlpTensors {
    fn linear(&self, loader: &mut Loader, part: &str, inputs: usize, outputs: usize) -> Result<Linear, Error> {
        Linear::load(loader, &format!("{}_{part}{}", self.prefix, self.suffix), inputs, outputs)
    }

    fn finish(&self, loader: &mut Loader, activation: Activation, widening: Widening) -> Result<Mlp, Error> {
        Ok(Mlp { activation, widening, down: self.linear(loader, "down", self.inner, self.width)? })
    }

    /// `down(activation(up(x)))`.
    pub fn plain(&self, loader: &mut Loader, activation: Activation) -> Result<Mlp, Error> {
        let up = self.linear(loader, "up", self.width, self.inner)?;
        self.finish(loader, activation, Widening::Plain(up))
    }

    /// `down(activation(gate(x)) * up(x))`.
    pub fn gated(&self, loader: &mut Loader, activation: Activation) -> Result<Mlp, Error> {
        let gate = self.linear(loader, "gate", self.width, self.inner)?;
        let up = self.linear(loader, "up", self.width, self.inner)?;
        self.finish(loader, activation, Widening::Gated { gate, up })
    }

    /// The same, where the tensor of `up` begins with the rows of `gate`.
    pub fn fused(&self, loader: &mut Loader, activation: Activation) -> Result<Mlp, Error> {
        let both = self.linear(loader, "up", self.width, 2 * self.inner)?;
        self.finish(loader, activation, Widening::Fused(both))
    }
}

impl Mlp {
    pub fn forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>) -> Value<'a> {
        let activated = match &self.widening {
            Widening::Plain(up) => {
                let up = pass.linear(x, up);
                pass.activate(self.activation, &up, None)
            }
            Widening::Gated { gate, up } => {
                let [gate, up] = pass.linears(x, [gate, up]);
                pass.activate(self.activation, &gate, Some(&up))
            }
            Widening::Fused(both) => {
                let mut up = pass.linear(x, both);
                let gate = up.take(both.outputs() / 2);
                pass.activate(self.activation, &gate, Some(&up))
            }
        };
        pass.linear(&activated, &self.down)
    }
}
