//! Activations, quantised in groups of 32 with one F32 scale each.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable, cast};

use super::STRETCH;
use crate::lanes::Avx2;
use crate::{Pool, Rows};

pub(super) trait Input: Pod + Send + Sync {
    fn quantize(avx2: Avx2, values: &[f32; 32]) -> Self;
}

/// Sixteen bits a value, for 8-bit weights: AVX2 multiplies words as fast as it multiplies signed bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct WideInput {
    /// Of each four values, the first and third, then the second and fourth, as the weights unpack.
    pub pairs: [i32; 16],
    pub scale: f32,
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

/// The scale that maps the largest magnitude to `limit`, and the rounded values as two vectors of words.
#[inline(always)]
fn round(_: Avx2, values: &[f32; 32], limit: f32) -> (f32, [__m256i; 2]) {
    let values: [__m256; 4] = cast(*values);
    // SAFETY: the first argument proves the features.
    unsafe {
        // Compared as integers, a NaN is the largest magnitude, so it reaches the result.
        let mut top = _mm256_setzero_si256();
        for vector in values {
            top = _mm256_max_epi32(top, _mm256_and_si256(cast(vector), _mm256_set1_epi32(i32::MAX)));
        }
        let top = _mm_max_epi32(_mm256_castsi256_si128(top), _mm256_extracti128_si256::<1>(top));
        let top = _mm_max_epi32(top, _mm_shuffle_epi32::<0x4E>(top));
        let top: f32 = cast(_mm_cvtsi128_si32(_mm_max_epi32(top, _mm_shuffle_epi32::<0xB1>(top))));
        let inverse = _mm256_set1_ps(if top > crate::reference::NEGLIGIBLE { limit / top } else { 0.0 });
        let mut words = [_mm256_setzero_si256(); 2];
        for half in 0..2 {
            let first = _mm256_cvtps_epi32(_mm256_mul_ps(values[2 * half], inverse));
            let second = _mm256_cvtps_epi32(_mm256_mul_ps(values[2 * half + 1], inverse));
            words[half] = _mm256_permute4x64_epi64::<0xD8>(_mm256_packs_epi32(first, second));
        }
        (top / limit, words)
    }
}

impl Input for WideInput {
    #[inline(always)]
    fn quantize(avx2: Avx2, values: &[f32; 32]) -> Self {
        let (scale, mut words) = round(avx2, values, 32767.0);
        for words in &mut words {
            // SAFETY: `avx2` proves the features.
            *words = unsafe { _mm256_shufflehi_epi16::<0xD8>(_mm256_shufflelo_epi16::<0xD8>(*words)) };
        }
        Self { pairs: cast(words), scale }
    }
}

impl Input for ByteInput {
    #[inline(always)]
    fn quantize(avx2: Avx2, values: &[f32; 32]) -> Self {
        let (scale, words) = round(avx2, values, 127.0);
        // SAFETY: `avx2` proves the features.
        let (bytes, pair_sums): (_, [[i16; 2]; 8]) = unsafe {
            let bytes = _mm256_permute4x64_epi64::<0xD8>(_mm256_packs_epi16(words[0], words[1]));
            let sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
            let sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32::<0x4E>(sums));
            (bytes, cast(_mm256_add_epi16(sums, _mm256_shuffle_epi32::<0xB1>(sums))))
        };
        let (first, second) = (pair_sums[0], pair_sums[4]);
        let whole = [first[0] + second[0], first[1] + second[1]];
        let less = |sums: [i16; 2], centre: i16| cast([-centre * sums[0], -centre * sums[1]]);
        Self {
            quads: cast(bytes),
            scale,
            total: scale * f32::from(whole[0] + whole[1]),
            less_8: less(whole, 8),
            less_16: less(whole, 16),
            less_32: [less(first, 32), less(second, 32)],
        }
    }
}
