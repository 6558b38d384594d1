//! The gated delta net: a convolution, the delta rule and a gated norm. It has no lowering for a GPU.

use std::cell::RefCell;

use kernels::{DeltaRule, Run, Snapshots};

use super::activation::Activation;
use super::convolution::Taps;
use super::linear::Linear;
use super::norm::Norm;
use crate::Error;
use crate::loader::Loader;
use crate::matrix::Floats;
use crate::pass::{Pass, Value};

pub(crate) struct DeltaNet {
    key_heads: usize,
    key_size: usize,
    /// It gives the queries, the keys and the values.
    input: Linear,
    taps: Taps,
    strength: Linear,
    step: Linear,
    step_biases: Floats,
    rates: Floats,
    norm: Norm,
    gate: Linear,
    pub output: Linear,
}

impl DeltaNet {
    /// `prefix` is that of its tensors, such as `blk.0.`.
    pub fn load(loader: &mut Loader, prefix: &str, width: usize, epsilon: f32) -> Result<Self, Error> {
        let name = |part: &str| format!("{prefix}{part}");
        let key_heads = loader.size("ssm.group_count", None)?;
        let key_size = loader.size("ssm.state_size", None)?;
        let value_heads = loader.size("ssm.time_step_rank", None)?;
        let value_width = loader.size("ssm.inner_size", None)?;
        if !value_heads.is_multiple_of(key_heads) || !value_width.is_multiple_of(value_heads) {
            let problem =
                format!("is {value_heads}, which does not suit {key_heads} key heads and {value_width} values");
            return Err(loader.bad_setting("ssm.time_step_rank", problem));
        }
        let channels = 2 * key_heads * key_size + value_width;
        Ok(Self {
            key_heads,
            key_size,
            input: Linear::load(loader, &name("attn_qkv"), width, channels)?,
            taps: Taps::load(loader, &name("ssm_conv1d"), "ssm.conv_kernel", channels, true)?,
            strength: Linear::load(loader, &name("ssm_beta"), width, value_heads)?,
            step: Linear::load(loader, &name("ssm_alpha"), width, value_heads)?,
            step_biases: loader.require_floats(&name("ssm_dt.bias"), [value_heads, 1])?,
            rates: loader.require_floats(&name("ssm_a"), [value_heads, 1])?,
            norm: Norm::load(loader, &name("ssm_norm"), value_width / value_heads, epsilon)?,
            gate: Linear::load(loader, &name("attn_gate"), width, value_width)?,
            output: Linear::load(loader, &name("ssm_out"), value_width, width)?,
        })
    }

    /// The number of values in a snapshot.
    pub fn state_size(&self) -> usize {
        self.taps.state_size() + self.key_size * self.gate.outputs()
    }

    /// The snapshots are those of the convolution and of the delta rule.
    pub fn mix<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        [of_convolution, of_rule]: &'a [RefCell<Snapshots>; 2],
        runs: &'a [Run],
    ) -> Value<'a> {
        let [input, gate, strengths, steps] = pass.linears(x, [&self.input, &self.gate, &self.strength, &self.step]);
        let input = self.taps.convolve(pass, &input, of_convolution, runs);
        let sources = [&input, &strengths, &steps];
        let recalled = pass.kernel([gate.width(), x.rows()], &sources, move |pool, sources, out| {
            let rule = DeltaRule {
                input: sources[0],
                key_heads: self.key_heads,
                key_size: self.key_size,
                strengths: sources[1],
                steps: sources[2],
                step_biases: &self.step_biases,
                rates: &self.rates,
                runs,
            };
            rule.run(pool, &mut of_rule.borrow_mut(), out);
        });
        let normed = pass.norm(&x.with(recalled, gate.width()), &self.norm);
        pass.activate(Activation::Silu, &gate, Some(&normed))
    }
}
