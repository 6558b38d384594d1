//! Activations, quantised in groups of 32 with one F32 scale each.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable, cast};

use crate::lanes::Avx2;
use crate::{Pool, Rows};

/// Groups that a panel unpacks at a time: they stay in the L1 cache, in 11 KiB at most, or 20 in a wide panel.
pub(super) const STRETCH: usize = 16;

pub(super) trait Input: Pod + Send + Sync {
    fn quantize(avx2: Avx2, values: &[f32; 32]) -> Self;
}

/// Eight bits a value, for weights of eight.
///
/// AVX2 adds the products of two neighbouring bytes in a word that saturates. So the scale is chosen to keep each
/// pair's sum within 128, as well as each value. That costs a third of a bit, and saves a quarter of the instructions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PairedInput {
    pub quads: [i32; 8],
    pub scale: f32,
    /// Where a lane's sum starts, so that weights stored from 0 up count from -128.
    pub less_128: i32,
}

/// Eight bits a value, for weights of up to six.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ByteInput {
    pub quads: [i32; 8],
    pub scale: f32,
    /// `scale` times the sum of the values, for weights that have a minimum.
    pub total: f32,
    /// Where the two 16-bit sums of a lane start, so that weights stored from 0 up count from -8 or -16.
    pub less_8: i32,
    pub less_16: i32,
    /// The same from -32, for each half of the group.
    pub less_32: [i32; 2],
}

impl ByteInput {
    /// Where the two sums start for weights that count from `-CENTRE`, which is 0, 8 or 16.
    #[inline(always)]
    pub fn less<const CENTRE: u8>(&self) -> i32 {
        match CENTRE {
            0 => 0,
            8 => self.less_8,
            _ => self.less_16,
        }
    }
}

pub(super) fn quantize<I: Input>(avx2: Avx2, pool: &Pool, input: Rows, tokens: &[usize]) -> Vec<[I; STRETCH]> {
    let stretches = input.width().div_ceil(32 * STRETCH);
    let mut quantized: Vec<[I; STRETCH]> = Vec::with_capacity(stretches * tokens.len());
    pool.for_chunks(&mut quantized.spare_capacity_mut()[..stretches * tokens.len()], 1, |index, out| {
        let groups = &input.row(tokens[index % tokens.len()]).as_chunks().0[index / tokens.len() * STRETCH..];
        let out = out[0].write(Zeroable::zeroed());
        avx2.run(
            #[inline(always)]
            |avx2| {
                for (out, values) in out.iter_mut().zip(groups) {
                    *out = I::quantize(avx2, values);
                }
            },
        );
    });
    // SAFETY: the loop above wrote each of these items.
    unsafe { quantized.set_len(stretches * tokens.len()) };
    quantized
}

/// The scale that maps the largest magnitude to 127, the rounded values, and for each half of them the sums of the
/// first and of the second pairs of its quads. With `PAIRS`, the sum of two neighbours counts as a magnitude too.
#[inline(always)]
fn round<const PAIRS: bool>(_: Avx2, values: &[f32; 32]) -> (f32, [i32; 8], [[i16; 2]; 2]) {
    let values: [__m256; 4] = cast(*values);
    // SAFETY: the first argument proves the features.
    unsafe {
        // Compared as integers, a NaN is the largest magnitude, so it reaches the result.
        let mut top = _mm256_setzero_si256();
        let no_sign = _mm256_set1_epi32(i32::MAX);
        for vector in values {
            top = _mm256_max_epi32(top, _mm256_and_si256(cast(vector), no_sign));
            if PAIRS {
                let sums = _mm256_add_ps(vector, _mm256_permute_ps::<0xB1>(vector));
                top = _mm256_max_epi32(top, _mm256_and_si256(cast(sums), no_sign));
            }
        }
        let top = _mm_max_epi32(_mm256_castsi256_si128(top), _mm256_extracti128_si256::<1>(top));
        let top = _mm_max_epi32(top, _mm_shuffle_epi32::<0x4E>(top));
        let top: f32 = cast(_mm_cvtsi128_si32(_mm_max_epi32(top, _mm_shuffle_epi32::<0xB1>(top))));
        let inverse = _mm256_set1_ps(if top > crate::reference::NEGLIGIBLE { 127.0 / top } else { 0.0 });
        let mut whole = [_mm256_setzero_si256(); 4];
        for i in 0..4 {
            whole[i] = _mm256_cvtps_epi32(_mm256_mul_ps(values[i], inverse));
        }
        let bytes = _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
        let bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        let sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
        let sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32::<0x4E>(sums));
        let sums: [[i16; 2]; 8] = cast(_mm256_add_epi16(sums, _mm256_shuffle_epi32::<0xB1>(sums)));
        (top / 127.0, cast(bytes), [sums[0], sums[4]])
    }
}

impl Input for PairedInput {
    #[inline(always)]
    fn quantize(avx2: Avx2, values: &[f32; 32]) -> Self {
        let (scale, quads, [first, second]) = round::<true>(avx2, values);
        Self { quads, scale, less_128: -128 * i32::from(first[0] + first[1] + second[0] + second[1]) }
    }
}

impl Input for ByteInput {
    #[inline(always)]
    fn quantize(avx2: Avx2, values: &[f32; 32]) -> Self {
        let (scale, quads, [first, second]) = round::<false>(avx2, values);
        let whole = [first[0] + second[0], first[1] + second[1]];
        let less = |sums: [i16; 2], centre: i16| cast([sums[0].wrapping_mul(-centre), sums[1].wrapping_mul(-centre)]);
        Self {
            quads,
            scale,
            total: scale * f32::from(whole[0] + whole[1]),
            less_8: less(whole, 8),
            less_16: less(whole, 16),
            less_32: [less(first, 32), less(second, 32)],
        }
    }
}
