//! Writes rounded weights in GGUF's block layouts.

use gguf::TensorType::{IQ4_NL, IQ4_XS, Q2_K, Q3_K, Q4_0, Q4_1, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0};
use half::f16;

use crate::grid::{Grid, Steps, nearest_whole};

/// One block of a row.
pub(crate) struct Block<'a> {
    pub steps: Steps,
    /// Of each group.
    pub scales: &'a [f32],
    pub minimums: &'a [f32],
    /// For each weight, the number of its level, from the lowest.
    pub codes: &'a [u8],
}

/// Bits `first..first + BITS` of each code. A byte holds those of codes that are `apart` places apart.
fn fields<const BITS: usize>(codes: &[u8], first: usize, apart: usize, out: &mut Vec<u8>) {
    for run in codes.chunks(apart * 8 / BITS) {
        let field = |at: usize, place: usize| (run[place * apart + at] >> first & ((1 << BITS) - 1)) << (place * BITS);
        out.extend((0..apart).map(|at| (0..8 / BITS).map(|place| field(at, place)).sum::<u8>()));
    }
}

fn half(value: f32, out: &mut Vec<u8>) {
    out.extend(f16::from_f32(value).to_le_bytes());
}

/// Each value as a multiple of `step`, plus `centre`.
fn multiples(values: &[f32], step: f32, centre: i32) -> [u8; 16] {
    let stored = |value: &f32| (nearest_whole(value / step, -128.0, 127.0) as i32 + centre) as u8;
    std::array::from_fn(|group| values.get(group).map_or(0, stored))
}

impl Block<'_> {
    pub fn append_to(&self, grid: Grid, out: &mut Vec<u8>) {
        let Self { steps, scales, minimums, codes } = *self;
        match grid.kind {
            Q8_0 => {
                half(scales[0], out);
                out.extend(codes.iter().map(|code| code.wrapping_sub(127)));
            }
            Q4_0 | Q4_1 | Q5_0 | Q5_1 | IQ4_NL => {
                half(scales[0], out);
                if grid.has_minimums() {
                    half(-minimums[0], out);
                }
                if matches!(grid.kind, Q5_0 | Q5_1) {
                    fields::<1>(codes, 4, 1, out);
                }
                fields::<4>(codes, 0, 16, out);
            }
            IQ4_XS => {
                let scales = &multiples(scales, steps.scale, 32)[..8];
                half(steps.scale, out);
                fields::<2>(scales, 4, 1, out);
                fields::<4>(scales, 0, 1, out);
                fields::<4>(codes, 0, 16, out);
            }
            Q6_K => {
                fields::<4>(codes, 0, 64, out);
                fields::<2>(codes, 4, 32, out);
                out.extend(multiples(scales, steps.scale, 0));
                half(steps.scale, out);
            }
            Q4_K | Q5_K => {
                let [scales, minimums] = [multiples(scales, steps.scale, 0), multiples(minimums, steps.minimum, 0)];
                half(steps.scale, out);
                half(steps.minimum, out);
                // The last four groups' top bits lie above the first four's six.
                for six_bits in [scales, minimums] {
                    out.extend((0..4).map(|group| six_bits[group] | (six_bits[group + 4] >> 4) << 6));
                }
                out.extend((4..8).map(|group| scales[group] & 15 | minimums[group] << 4));
                if grid.kind == Q5_K {
                    fields::<1>(codes, 4, 32, out);
                }
                fields::<4>(codes, 0, 32, out);
            }
            Q3_K => {
                let scales = &multiples(scales, steps.scale, 32);
                fields::<1>(codes, 2, 32, out);
                fields::<2>(codes, 0, 32, out);
                fields::<4>(scales, 0, 8, out);
                fields::<2>(scales, 4, 4, out);
                half(steps.scale, out);
            }
            Q2_K => {
                let both = [multiples(scales, steps.scale, 0), multiples(minimums, steps.minimum, 0)];
                fields::<4>(both.as_flattened(), 0, 16, out);
                fields::<2>(codes, 0, 32, out);
                half(steps.scale, out);
                half(steps.minimum, out);
            }
            other => unreachable!("{other} has no grid"),
        }
    }
}
