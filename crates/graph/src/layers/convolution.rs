//! Short causal convolutions, and LFM2's layer around one. They have no lowering for a GPU.

use std::cell::RefCell;

use kernels::{Rows, Run, Snapshots};

use super::linear::Linear;
use crate::Error;
use crate::loader::Loader;
use crate::matrix::Floats;
use crate::pass::{Pass, Value};

/// The weights of a convolution in which each channel sees only its own latest values.
pub(super) struct Taps {
    /// A row of channels for each input, oldest first.
    weights: Vec<f32>,
    channels: usize,
    has_silu: bool,
}

impl Taps {
    /// The setting `length_key` says how many inputs it mixes.
    pub fn load(
        loader: &mut Loader,
        name: &str,
        length_key: &str,
        channels: usize,
        has_silu: bool,
    ) -> Result<Self, Error> {
        let length = loader.size(length_key, None)?;
        if length < 2 {
            return Err(loader.bad_setting(length_key, "is 1, but must be at least 2".into()));
        }
        let by_channel = loader.require_floats(&format!("{name}.weight"), [length, channels])?;
        let weights = (0..length).flat_map(|tap| by_channel.iter().skip(tap).step_by(length)).copied().collect();
        Ok(Self { weights, channels, has_silu })
    }

    /// The number of values in a snapshot.
    pub fn state_size(&self) -> usize {
        self.weights.len() - self.channels
    }

    pub fn convolve<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        snapshots: &'a RefCell<Snapshots>,
        runs: &'a [Run],
    ) -> Value<'a> {
        let tensor = pass.kernel([self.channels, x.rows()], &[x], move |pool, sources, out| {
            let taps = Rows::new(&self.weights, self.channels);
            let convolution = kernels::Convolution { input: sources[0], taps, has_silu: self.has_silu, runs };
            convolution.run(pool, &mut snapshots.borrow_mut(), out);
        });
        x.with(tensor, self.channels)
    }
}

/// A convolution with a gate before it and a gate after it.
pub(crate) struct ShortConvolution {
    /// It gives the first gate, the second gate and the values.
    input: Linear,
    taps: Taps,
    bias: Option<Floats>,
    pub output: Linear,
}

impl ShortConvolution {
    pub fn load(loader: &mut Loader, prefix: &str, width: usize) -> Result<Self, Error> {
        Ok(Self {
            input: Linear::load(loader, &format!("{prefix}.in_proj"), width, 3 * width)?,
            taps: Taps::load(loader, &format!("{prefix}.conv"), "shortconv.l_cache", width, false)?,
            bias: loader.floats(&format!("{prefix}.conv.bias"), [width, 1])?,
            output: Linear::load(loader, &format!("{prefix}.out_proj"), width, width)?,
        })
    }

    /// The number of values in a snapshot.
    pub fn state_size(&self) -> usize {
        self.taps.state_size()
    }

    pub fn mix<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        snapshots: &'a RefCell<Snapshots>,
        runs: &'a [Run],
    ) -> Value<'a> {
        let all = pass.linear(x, &self.input);
        let [gate_before, gate_after, values] = [0, 1, 2].map(|index| all.part(index, x.width()));
        let gated = pass.multiply(&gate_before, &values);
        let mut mixed = self.taps.convolve(pass, &gated, snapshots, runs);
        if let Some(bias) = &self.bias {
            mixed = pass.map_rows(&[&mixed], |sources, row, out| {
                for ((out, value), bias) in out.iter_mut().zip(sources[0].row(row)).zip(bias.iter()) {
                    *out = value + bias;
                }
            });
        }
        pass.multiply(&gate_after, &mixed)
    }
}
