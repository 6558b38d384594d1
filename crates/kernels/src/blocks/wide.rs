//! Panels of 32 rows with AVX-512 VNNI. A group's sum is the same integer as with AVX2, so the bits are the same.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::groups::{Full, Group, Narrow};
use super::panels::Tiles;
use crate::lanes::{Avx2, Vnni};

/// A group whose 32 products go into one sum as they are.
pub(super) trait Plain: Group {
    fn quads(&self) -> &[__m256i; 8];
    fn scale(&self) -> __m256;
    fn offset(&self) -> Option<__m256>;
    fn terms(input: &Self::Input) -> Terms<'_>;
}

/// One token's side of a group.
pub(super) struct Terms<'a> {
    quads: &'a [i32; 8],
    /// Where the sum starts, so that the stored weights count from their centre.
    start: i32,
    scale: f32,
    /// What the weights' offset is multiplied by, if they have one.
    total: f32,
}

impl Plain for Full {
    #[inline(always)]
    fn quads(&self) -> &[__m256i; 8] {
        &self.quads
    }

    #[inline(always)]
    fn scale(&self) -> __m256 {
        self.scale
    }

    #[inline(always)]
    fn offset(&self) -> Option<__m256> {
        None
    }

    #[inline(always)]
    fn terms(input: &Self::Input) -> Terms<'_> {
        Terms { quads: &input.quads, start: input.less_128, scale: input.scale, total: 0.0 }
    }
}

impl<const CENTRE: u8, const OFFSET: bool> Plain for Narrow<CENTRE, OFFSET> {
    #[inline(always)]
    fn quads(&self) -> &[__m256i; 8] {
        &self.quads
    }

    #[inline(always)]
    fn scale(&self) -> __m256 {
        self.scale
    }

    #[inline(always)]
    fn offset(&self) -> Option<__m256> {
        OFFSET.then_some(self.offset)
    }

    #[inline(always)]
    fn terms(input: &Self::Input) -> Terms<'_> {
        let [first, second]: [i16; 2] = cast(input.less::<CENTRE>());
        let start = i32::from(first) + i32::from(second);
        Terms { quads: &input.quads, start, scale: input.scale, total: input.total }
    }
}

impl<G: Plain> Tiles<G, 4> for Vnni {
    const TOKENS: usize = 6;
    type Sums = [__m512; 2];

    #[inline(always)]
    fn avx2(self) -> Avx2 {
        Vnni::avx2(self)
    }

    #[inline(always)]
    fn run(self, body: impl FnOnce()) {
        Vnni::run(self, body)
    }

    #[inline(always)]
    fn accumulate<const T: usize>(self, weights: [&G; 4], inputs: [&G::Input; T], sums: &mut [Self::Sums; T]) {
        let sixteens = [[weights[0], weights[1]], [weights[2], weights[3]]];
        // SAFETY: `self` proves the features.
        unsafe {
            let mut exact = [[_mm512_setzero_si512(); 2]; T];
            for t in 0..T {
                exact[t] = [_mm512_set1_epi32(G::terms(inputs[t]).start); 2];
            }
            for step in 0..8 {
                for (p, [low, high]) in sixteens.into_iter().enumerate() {
                    let quads = join(low.quads()[step], high.quads()[step]);
                    for t in 0..T {
                        let input = _mm512_set1_epi32(G::terms(inputs[t]).quads[step]);
                        exact[t][p] = _mm512_dpbusd_epi32(exact[t][p], quads, input);
                    }
                }
            }
            for (p, [low, high]) in sixteens.into_iter().enumerate() {
                for t in 0..T {
                    let Terms { scale, total, .. } = G::terms(inputs[t]);
                    let scale = _mm512_mul_ps(join_floats(low.scale(), high.scale()), _mm512_set1_ps(scale));
                    sums[t][p] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(exact[t][p]), scale, sums[t][p]);
                    if let (Some(low), Some(high)) = (low.offset(), high.offset()) {
                        sums[t][p] = _mm512_fmadd_ps(join_floats(low, high), _mm512_set1_ps(total), sums[t][p]);
                    }
                }
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn join(low: __m256i, high: __m256i) -> __m512i {
    _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
}

#[inline]
#[target_feature(enable = "avx512f")]
fn join_floats(low: __m256, high: __m256) -> __m512 {
    cast(join(cast(low), cast(high)))
}
