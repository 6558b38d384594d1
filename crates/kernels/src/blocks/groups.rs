//! Thirty-two unpacked weights of eight rows, a row to a lane, and how each kind is multiplied.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable};

use super::inputs::{ByteInput, Input, WideInput};
use crate::lanes::Avx2;

pub(super) trait Group: Pod {
    type Input: Input;

    /// Adds two vectors of rows times `T` tokens to `sums`.
    fn accumulate<const T: usize>(
        avx2: Avx2,
        weights: [&Self; 2],
        inputs: [&Self::Input; T],
        sums: &mut [[__m256; 2]; T],
    );
}

/// Pins a running sum to a register. Without it the compiler reorders the integer additions, and spills.
#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut sum: __m256i) -> __m256i {
    // SAFETY: the template is a comment, so nothing runs.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nostack, preserves_flags)) };
    sum
}

/// Signed 8-bit weights, widened to pairs of words.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Wide {
    pub pairs: [__m256i; 16],
    pub scale: __m256,
}

impl Group for Wide {
    type Input = WideInput;

    #[inline(always)]
    fn accumulate<const T: usize>(_: Avx2, weights: [&Self; 2], inputs: [&WideInput; T], sums: &mut [[__m256; 2]; T]) {
        // SAFETY: the first argument proves the features.
        unsafe {
            let mut exact = [[_mm256_setzero_si256(); 2]; T];
            macro_rules! steps {
                ($($step:literal)*) => {$(
                    let pairs = [weights[0].pairs[$step], weights[1].pairs[$step]];
                    for t in 0..T {
                        let input = _mm256_set1_epi32(inputs[t].pairs[$step]);
                        for p in 0..2 {
                            exact[t][p] = pin(_mm256_add_epi32(exact[t][p], _mm256_madd_epi16(pairs[p], input)));
                        }
                    }
                )*};
            }
            steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            for t in 0..T {
                for p in 0..2 {
                    sums[t][p] = add_scaled(sums[t][p], exact[t][p], weights[p].scale, inputs[t].scale);
                }
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_scaled(sum: __m256, exact: __m256i, weight_scale: __m256, input_scale: f32) -> __m256 {
    _mm256_fmadd_ps(_mm256_cvtepi32_ps(exact), _mm256_mul_ps(weight_scale, _mm256_set1_ps(input_scale)), sum)
}

/// Adds the byte products of the listed quads to 16-bit sums. The sums may wrap on the way: each kind of
/// group starts them so that the final value fits.
macro_rules! add_quads {
    ($words:ident, $weights:ident, $inputs:ident, $($step:literal)*) => {$(
        let quads = [$weights[0].quads[$step], $weights[1].quads[$step]];
        for t in 0..T {
            let input = _mm256_set1_epi32($inputs[t].quads[$step]);
            for p in 0..2 {
                $words[t][p] = pin(_mm256_add_epi16($words[t][p], _mm256_maddubs_epi16(quads[p], input)));
            }
        }
    )*};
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
    fn accumulate<const T: usize>(_: Avx2, weights: [&Self; 2], inputs: [&ByteInput; T], sums: &mut [[__m256; 2]; T]) {
        // SAFETY: the first argument proves the features.
        unsafe {
            // Sixteen products of at most 16 * 127 fit a word.
            let mut words = [[_mm256_setzero_si256(); 2]; T];
            for t in 0..T {
                match CENTRE {
                    0 => {}
                    8 => words[t] = [_mm256_set1_epi32(inputs[t].less_8); 2],
                    _ => words[t] = [_mm256_set1_epi32(inputs[t].less_16); 2],
                }
            }
            add_quads!(words, weights, inputs, 0 1 2 3 4 5 6 7);
            for t in 0..T {
                for p in 0..2 {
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
    fn accumulate<const T: usize>(_: Avx2, weights: [&Self; 2], inputs: [&ByteInput; T], sums: &mut [[__m256; 2]; T]) {
        // SAFETY: the first argument proves the features.
        unsafe {
            // Eight products of at most 32 * 127 fit a word.
            let (mut first, mut second) = ([[_mm256_setzero_si256(); 2]; T], [[_mm256_setzero_si256(); 2]; T]);
            for t in 0..T {
                first[t] = [_mm256_set1_epi32(inputs[t].less_32[0]); 2];
            }
            add_quads!(first, weights, inputs, 0 1 2 3);
            for t in 0..T {
                second[t] = [_mm256_set1_epi32(inputs[t].less_32[1]); 2];
            }
            add_quads!(second, weights, inputs, 4 5 6 7);
            for t in 0..T {
                for p in 0..2 {
                    let [low, high] = weights[p].factors;
                    let exact =
                        _mm256_add_epi32(_mm256_madd_epi16(first[t][p], low), _mm256_madd_epi16(second[t][p], high));
                    sums[t][p] = add_scaled(sums[t][p], exact, weights[p].scale, inputs[t].scale);
                }
            }
        }
    }
}
