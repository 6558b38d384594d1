//! Activations, quantised to bytes in groups of 32 with one F32 scale each.

use bytemuck::{Pod, Zeroable, cast};

use crate::lanes::Lanes;
use crate::reference::products::NEGLIGIBLE;
use crate::{Pool, Rows};

/// Groups that a panel unpacks at a time, so that they stay in the L1 cache.
pub(super) const STRETCH: usize = 16;

/// One token's side of a group.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Input {
    pub quads: [u32; 8],
    pub scale: f32,
    /// `scale` times the sum of the values, which the weights' offsets are multiplied by.
    pub totals: [f32; 2],
    /// Where the integer sums start, so that the stored weights count from their centre.
    pub starts: [u32; 2],
}

pub(super) type Stretch = [Input; STRETCH];

/// How a type wants its input.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Form {
    /// The stored weight that stands for zero.
    pub centre: u8,
    /// Whether each sixteen values have a total and a start. Otherwise the first of each is for all 32.
    pub has_halves: bool,
    /// Whether a start is two 16-bit words.
    pub uses_words: bool,
}

impl Form {
    /// AVX2 adds two neighbouring byte products in a word that saturates. So for weights that fill a byte, the scale
    /// keeps each pair's sum within 128, as well as each value. That costs a third of a bit.
    fn limits_pairs(self) -> bool {
        self.centre == 128
    }
}

/// Every token's first stretch, then every token's second: the order in which a panel reads them.
///
/// With a precise pool, each token is followed by what its rounding left over, as if that were another token.
pub(super) fn quantize<L: Lanes>(lanes: L, pool: &Pool, form: Form, input: Rows, tokens: &[usize]) -> Vec<Stretch> {
    let parts = pool.activation_bytes();
    let count = input.width().div_ceil(32 * STRETCH) * tokens.len() * parts;
    let mut quantized = Vec::with_capacity(count);
    pool.for_chunks(&mut quantized.spare_capacity_mut()[..count], parts, |index, out| {
        let groups = &input.row(tokens[index % tokens.len()]).as_chunks().0[index / tokens.len() * STRETCH..];
        let groups = &groups[..groups.len().min(STRETCH)];
        let coarse = out[0].write(Zeroable::zeroed());
        round(lanes, form, groups, coarse);
        if parts == 2 {
            let rests = rests(lanes, groups, coarse);
            round(lanes, form, &rests[..groups.len()], out[1].write(Zeroable::zeroed()));
        }
    });
    // SAFETY: the loop above wrote each of these items.
    unsafe { quantized.set_len(count) };
    quantized
}

fn rests<L: Lanes>(lanes: L, groups: &[[f32; 32]], rounded: &Stretch) -> [[f32; 32]; STRETCH] {
    let mut rests = [[0.0; 32]; STRETCH];
    lanes.run(
        #[inline(always)]
        || {
            for ((rests, values), input) in rests.iter_mut().zip(groups).zip(rounded) {
                let bytes: [i8; 32] = cast(input.quads);
                for i in 0..32 {
                    rests[i] = f32::from(bytes[i]).mul_add(-input.scale, values[i]);
                }
            }
        },
    );
    rests
}

/// Each step is a loop of its own, so that the compiler vectorises it and no group waits for its division.
fn round<L: Lanes>(lanes: L, form: Form, groups: &[[f32; 32]], out: &mut Stretch) {
    lanes.run(
        #[inline(always)]
        || {
            let mut tops = [0.0; STRETCH];
            for (top, values) in tops.iter_mut().zip(groups) {
                *top = if form.limits_pairs() { largest::<true>(values) } else { largest::<false>(values) };
            }
            let mut inverses = [0.0; STRETCH];
            let mut scales = [0.0; STRETCH];
            for i in 0..STRETCH {
                inverses[i] = if tops[i] > NEGLIGIBLE { 127.0 / tops[i] } else { 0.0 };
                scales[i] = tops[i] / 127.0;
            }
            for (index, (out, values)) in out.iter_mut().zip(groups).enumerate() {
                *out = round_group(form, values, inverses[index], scales[index]);
            }
        },
    );
}

/// The largest magnitude. Compared as integers, a NaN is the largest, so it reaches the result.
#[inline(always)]
fn largest<const PAIRS: bool>(values: &[f32; 32]) -> f32 {
    let mut top = 0;
    for i in 0..32 {
        top = top.max(values[i].abs().to_bits());
    }
    if PAIRS {
        for i in 0..16 {
            top = top.max((values[2 * i] + values[2 * i + 1]).abs().to_bits());
        }
    }
    f32::from_bits(top)
}

#[inline(always)]
fn round_group(form: Form, values: &[f32; 32], inverse: f32, scale: f32) -> Input {
    // Adding this rounds to a whole number, which is left in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let mut bytes = [0i8; 32];
    for i in 0..32 {
        bytes[i] = (values[i] * inverse + ROUNDER).to_bits() as i8;
    }
    let mut input = Input { quads: cast(bytes), scale, totals: [0.0; 2], starts: [0; 2] };
    // For each half, the sums of the first and of the second pairs of its quads.
    let mut sums = [[0i32; 2]; 2];
    for i in 0..32 {
        sums[i / 16][i / 2 % 2] += i32::from(bytes[i]);
    }
    if !form.has_halves {
        sums[0] = [sums[0][0] + sums[1][0], sums[0][1] + sums[1][1]];
    }
    let less = -i32::from(form.centre);
    for (half, [low, high]) in sums.into_iter().enumerate() {
        input.totals[half] = scale * (low + high) as f32;
        input.starts[half] =
            if form.uses_words { cast([(less * low) as i16, (less * high) as i16]) } else { cast(less * (low + high)) };
    }
    input
}
