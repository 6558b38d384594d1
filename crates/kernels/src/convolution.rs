//! A short causal convolution over time, of each channel by itself.

use std::ops::Range;

use crate::elementwise::silu;
use crate::lanes::with_lanes;
use crate::rows::SharedRows;
use crate::snapshots::LINE;
use crate::{Pool, Rows, Run, Snapshots};

/// The channels in one thread's task.
const CHANNELS: usize = 512;

/// One layer's convolution for a batch of rows. Its state is the inputs before the newest, oldest first.
pub struct Convolution<'a> {
    /// One value for each channel.
    pub input: Rows<'a>,
    /// A row of weights for each input that is mixed, oldest first. There are at least two.
    pub taps: Rows<'a>,
    /// Whether SiLU is applied to the result.
    pub has_silu: bool,
    /// Each row of `input` is in one of these.
    pub runs: &'a [Run],
}

impl Convolution<'_> {
    /// Writes one row of `out` for each row of the input.
    pub fn run(&self, pool: &Pool, snapshots: &mut Snapshots, out: &mut [f32]) {
        let width = self.input.width();
        let out = SharedRows::new(out, width);
        let isa = pool.isa;
        let shape = [width.div_ceil(CHANNELS), (self.taps.count() - 1) * CHANNELS / LINE];
        assert!(self.runs.iter().all(|run| run.rows.end <= self.input.count()));
        snapshots.advance(pool, shape, self.runs, |part, rows, state| {
            let channels = part * CHANNELS..width.min((part + 1) * CHANNELS);
            let earlier = bytemuck::cast_slice_mut(state);
            for row in rows {
                // SAFETY: each part is one task, and owns its channels of every row.
                let cells = unsafe { out.cells(row, channels.start, channels.len()) };
                with_lanes!(isa, |_| self.step(row, channels.clone(), earlier, cells));
            }
        });
    }

    #[inline(always)]
    fn step(&self, row: usize, channels: Range<usize>, earlier: &mut [f32], out: &mut [f32]) {
        let newest = &self.input.row(row)[channels.clone()];
        out.fill(0.0);
        for (tap, inputs) in earlier.chunks(CHANNELS).chain([newest]).enumerate() {
            let weights = &self.taps.row(tap)[channels.clone()];
            for ((sum, weight), input) in out.iter_mut().zip(weights).zip(inputs) {
                *sum = weight.mul_add(*input, *sum);
            }
        }
        if self.has_silu {
            for value in out {
                *value = silu(*value);
            }
        }
        earlier.copy_within(CHANNELS.., 0);
        let last = earlier.len() - CHANNELS;
        earlier[last..][..newest.len()].copy_from_slice(newest);
    }
}
