//! Thirty-two unpacked weights of eight rows, a row to a lane, and how each kind is multiplied.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable};

use super::inputs::{ByteInput, Input, PairedInput};
use crate::lanes::Avx2;

/// Running sums for `T` tokens and `P` vectors of rows.
pub(super) type Sums<const P: usize, const T: usize> = [[__m256; P]; T];

pub(super) trait Group: Pod {
    type Input: Input;

    fn accumulate<const P: usize, const T: usize>(
        avx2: Avx2,
        weights: [&Self; P],
        inputs: [&Self::Input; T],
        sums: &mut Sums<P, T>,
    );
}

/// Pins a running sum to a register. Without it the compiler reorders the integer additions, and spills.
#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut sum: __m256i) -> __m256i {
    // SAFETY: the template is a comment, so nothing runs.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn add_scaled(sum: __m256, exact: __m256i, weight_scale: __m256, input_scale: f32) -> __m256 {
    _mm256_fmadd_ps(_mm256_cvtepi32_ps(exact), _mm256_mul_ps(weight_scale, _mm256_set1_ps(input_scale)), sum)
}

#[inline]
#[target_feature(enable = "avx2")]
fn add_widened(sums: __m256i, words: __m256i) -> __m256i {
    _mm256_add_epi32(sums, _mm256_madd_epi16(words, _mm256_set1_epi16(1)))
}

/// Adds the byte products of the listed quads to `$sums` with `$add`.
macro_rules! add_quads {
    ($sums:ident, $add:ident, $weights:ident, $inputs:ident, $($step:literal)*) => {$(
        for t in 0..T {
            let input = _mm256_set1_epi32($inputs[t].quads[$step]);
            for p in 0..P {
                $sums[t][p] = pin($add($sums[t][p], _mm256_maddubs_epi16($weights[p].quads[$step], input)));
            }
        }
    )*};
}

/// Eight-bit weights: `scale * (stored - 128)`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Full {
    pub quads: [__m256i; 8],
    pub scale: __m256,
}

impl Group for Full {
    type Input = PairedInput;

    #[inline(always)]
    fn accumulate<const P: usize, const T: usize>(
        _: Avx2,
        weights: [&Self; P],
        inputs: [&PairedInput; T],
        sums: &mut Sums<P, T>,
    ) {
        // SAFETY: the first argument proves the features.
        unsafe {
            let mut exact = [[_mm256_setzero_si256(); P]; T];
            for t in 0..T {
                exact[t] = [_mm256_set1_epi32(inputs[t].less_128); P];
            }
            add_quads!(exact, add_widened, weights, inputs, 0 1 2 3 4 5 6 7);
            for t in 0..T {
                for p in 0..P {
                    sums[t][p] = add_scaled(sums[t][p], exact[t][p], weights[p].scale, inputs[t].scale);
                }
            }
        }
    }
}

/// Weights of four or five bits: `scale * (stored - CENTRE) + offset`.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(super) struct Narrow<const CENTRE: u8, const OFFSET: bool> {
    pub quads: [__m256i; 8],
    pub scale: __m256,
    pub offset: __m256,
}

// SAFETY: the fields are vectors of one size, so there is no padding, and any bits are valid.
unsafe impl<const CENTRE: u8, const OFFSET: bool> Pod for Narrow<CENTRE, OFFSET> {}

impl<const CENTRE: u8, const OFFSET: bool> Group for Narrow<CENTRE, OFFSET> {
    type Input = ByteInput;

    #[inline(always)]
    fn accumulate<const P: usize, const T: usize>(
        _: Avx2,
        weights: [&Self; P],
        inputs: [&ByteInput; T],
        sums: &mut Sums<P, T>,
    ) {
        // SAFETY: the first argument proves the features.
        unsafe {
            // A word may wrap on the way, but ends with sixteen products of at most 16 * 127, which fit.
            let mut words = [[_mm256_setzero_si256(); P]; T];
            for t in 0..T {
                words[t] = [_mm256_set1_epi32(inputs[t].less::<CENTRE>()); P];
            }
            add_quads!(words, _mm256_add_epi16, weights, inputs, 0 1 2 3 4 5 6 7);
            for t in 0..T {
                for p in 0..P {
                    let exact = _mm256_madd_epi16(words[t][p], _mm256_set1_epi16(1));
                    let mut sum = add_scaled(sums[t][p], exact, weights[p].scale, inputs[t].scale);
                    if OFFSET {
                        sum = _mm256_fmadd_ps(weights[p].offset, _mm256_set1_ps(inputs[t].total), sum);
                    }
                    sums[t][p] = sum;
                }
            }
        }
    }
}

/// Six-bit weights with a whole-number factor for each sixteen: `scale * factor * (stored - 32)`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Halved {
    pub quads: [__m256i; 8],
    /// In both words of a lane.
    pub factors: [__m256i; 2],
    pub scale: __m256,
}

impl Group for Halved {
    type Input = ByteInput;

    #[inline(always)]
    fn accumulate<const P: usize, const T: usize>(
        _: Avx2,
        weights: [&Self; P],
        inputs: [&ByteInput; T],
        sums: &mut Sums<P, T>,
    ) {
        // SAFETY: the first argument proves the features.
        unsafe {
            // A word ends with eight products of at most 32 * 127, which fit.
            let mut first = [[_mm256_setzero_si256(); P]; T];
            let mut second = [[_mm256_setzero_si256(); P]; T];
            for t in 0..T {
                first[t] = [_mm256_set1_epi32(inputs[t].less_32[0]); P];
            }
            add_quads!(first, _mm256_add_epi16, weights, inputs, 0 1 2 3);
            for t in 0..T {
                second[t] = [_mm256_set1_epi32(inputs[t].less_32[1]); P];
            }
            add_quads!(second, _mm256_add_epi16, weights, inputs, 4 5 6 7);
            for t in 0..T {
                for p in 0..P {
                    let [low, high] = weights[p].factors;
                    let exact =
                        _mm256_add_epi32(_mm256_madd_epi16(first[t][p], low), _mm256_madd_epi16(second[t][p], high));
                    sums[t][p] = add_scaled(sums[t][p], exact, weights[p].scale, inputs[t].scale);
                }
            }
        }
    }
}
