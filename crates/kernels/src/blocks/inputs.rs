//! Activations, quantised to bytes in groups of 32 with one F32 scale each.

use bytemuck::{Pod, Zeroable, cast};

use crate::lanes::Integers;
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

impl Input {
    /// `sums` are those that [`Integers::round_to_bytes`] gives.
    #[inline(always)]
    fn new(form: Form, quads: [u32; 8], scale: f32, mut sums: [[i16; 2]; 2]) -> Self {
        if !form.has_halves {
            sums[0] = [sums[0][0] + sums[1][0], sums[0][1] + sums[1][1]];
        }
        let mut input = Self { quads, scale, totals: [0.0; 2], starts: [0; 2] };
        let less = -i16::from(form.centre);
        for (half, [low, high]) in sums.into_iter().enumerate().take(1 + usize::from(form.has_halves)) {
            input.totals[half] = scale * f32::from(low + high);
            input.starts[half] = if form.uses_words {
                cast([less.wrapping_mul(low), less.wrapping_mul(high)])
            } else {
                cast(i32::from(less) * i32::from(low + high))
            };
        }
        input
    }
}

pub(super) type Stretch = [Input; STRETCH];

/// How a type wants its input.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Form {
    /// The stored weight that stands for zero.
    pub centre: u8,
    /// AVX2 adds two neighbouring byte products in a word that saturates. So for weights that fill a byte, the scale
    /// keeps each pair's sum within 128, as well as each value. That costs a third of a bit, on every CPU.
    pub limits_pairs: bool,
    /// See [`Weights::with_limited_sums`](crate::Weights::with_limited_sums).
    pub limits_sums: bool,
    /// Whether each sixteen values have a total and a start. Otherwise the first of each is for all 32.
    pub has_halves: bool,
    /// Whether a start is two 16-bit words.
    pub uses_words: bool,
}

/// Every token's first stretch, then every token's second: the order in which a panel reads them.
///
/// With a precise pool, each token is followed by what its rounding left over, as if that were another token.
pub(super) fn quantize<L: Integers>(lanes: L, pool: &Pool, form: Form, input: Rows, tokens: &[usize]) -> Vec<Stretch> {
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

fn rests<L: Integers>(lanes: L, groups: &[[f32; 32]], rounded: &Stretch) -> [[f32; 32]; STRETCH] {
    let mut rests = [[0.0; 32]; STRETCH];
    lanes.run(
        #[inline(always)]
        || {
            for ((rests, values), input) in rests.iter_mut().zip(groups).zip(rounded) {
                // Without this, the compiler vectorises across groups, with gathers.
                let bytes: [i8; 32] = cast(std::hint::black_box(input).quads);
                for i in 0..32 {
                    rests[i] = f32::from(bytes[i]).mul_add(-input.scale, values[i]);
                }
            }
        },
    );
    rests
}

fn round<L: Integers>(lanes: L, form: Form, groups: &[[f32; 32]], out: &mut Stretch) {
    match (form.has_halves, form.uses_words) {
        (false, false) => round_as::<L, false, false>(lanes, form, groups, out),
        (false, true) => round_as::<L, false, true>(lanes, form, groups, out),
        (true, false) => round_as::<L, true, false>(lanes, form, groups, out),
        (true, true) => round_as::<L, true, true>(lanes, form, groups, out),
    }
}

/// Each step is a loop of its own, so that no group waits for its division.
fn round_as<L: Integers, const HALVES: bool, const WORDS: bool>(
    lanes: L,
    form: Form,
    groups: &[[f32; 32]],
    out: &mut Stretch,
) {
    lanes.run(
        #[inline(always)]
        || {
            let form = Form { has_halves: HALVES, uses_words: WORDS, ..form };
            let mut tops = [0f32; STRETCH];
            for (top, values) in tops.iter_mut().zip(groups) {
                *top = if form.limits_sums {
                    lanes.largest_with_sums(values)
                } else if form.limits_pairs {
                    lanes.largest_magnitude::<true>(values)
                } else {
                    lanes.largest_magnitude::<false>(values)
                };
            }
            let mut inverses = [0.0; STRETCH];
            let mut scales = [0.0; STRETCH];
            for i in 0..STRETCH {
                inverses[i] = if tops[i] > NEGLIGIBLE { 127.0 / tops[i] } else { 0.0 };
                scales[i] = tops[i] / 127.0;
            }
            for (index, (out, values)) in out.iter_mut().zip(groups).enumerate() {
                let (quads, sums) = lanes.round_to_bytes(values, inverses[index]);
                *out = Input::new(form, quads, scales[index], sums);
            }
        },
    );
}
