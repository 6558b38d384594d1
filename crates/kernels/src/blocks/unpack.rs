//! From GGUF's block layouts to groups with a row in each lane. `reference.rs` spells the layouts out.

#![allow(non_camel_case_types)]

use std::arch::x86_64::*;

use super::groups::{Group, Halved, Narrow, Wide};
use crate::lanes::Avx2;

pub(super) trait Layout {
    type Group: Group;
    /// Bytes and groups in a block.
    const BYTES: usize;
    const GROUPS: usize;

    /// Fills `GROUPS` groups, and calls `tick` once for each.
    fn unpack(block: Eight, groups: &mut [Self::Group], tick: impl FnMut());
}

/// The same block of eight rows.
#[derive(Clone, Copy)]
pub(super) struct Eight<'a> {
    data: &'a [u8],
    stride: usize,
    block_bytes: usize,
}

impl<'a> Eight<'a> {
    #[inline(always)]
    pub fn new(_: Avx2, data: &'a [u8], stride: usize, block_bytes: usize) -> Self {
        assert!(7 * stride + block_bytes <= data.len());
        Self { data, stride, block_bytes }
    }

    #[inline(always)]
    fn read<V: bytemuck::Pod>(self, row: usize, at: usize) -> V {
        assert!(row < 8 && at + size_of::<V>() <= self.block_bytes);
        // SAFETY: `new` checked that all eight blocks lie inside the data, and this read is inside one.
        unsafe { self.data.as_ptr().add(row * self.stride + at).cast::<V>().read_unaligned() }
    }

    /// Sixteen bytes of each row, as four vectors that hold four bytes of every row.
    #[inline(always)]
    fn quads(self, at: usize) -> [__m256i; 4] {
        // SAFETY: `new` took proof of the features.
        unsafe {
            let a = _mm256_set_m128i(self.read(4, at), self.read(0, at));
            let b = _mm256_set_m128i(self.read(5, at), self.read(1, at));
            let c = _mm256_set_m128i(self.read(6, at), self.read(2, at));
            let d = _mm256_set_m128i(self.read(7, at), self.read(3, at));
            let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(ab_low, cd_low),
                _mm256_unpackhi_epi64(ab_low, cd_low),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    }

    /// Thirty-two bytes of each row.
    #[inline(always)]
    fn eight_quads(self, at: usize) -> [__m256i; 8] {
        bytemuck::cast([self.quads(at), self.quads(at + 16)])
    }

    /// One F16 of each row.
    #[inline(always)]
    fn halves(self, at: usize) -> __m256 {
        let bits = |row| self.read::<i16>(row, at);
        // SAFETY: `new` took proof of the features.
        unsafe {
            _mm256_cvtph_ps(_mm_setr_epi16(bits(0), bits(1), bits(2), bits(3), bits(4), bits(5), bits(6), bits(7)))
        }
    }

    /// The 32 low nibbles, then high nibbles, of sixteen bytes.
    #[inline(always)]
    fn nibbles(self, at: usize) -> [__m256i; 8] {
        let quads = self.quads(at);
        let mut out = [quads[0]; 8];
        for i in 0..4 {
            (out[i], out[i + 4]) = (self.bits(quads[i], 0, 4), self.bits(quads[i], 4, 4));
        }
        out
    }

    /// [`Self::nibbles`], under the fifth bits that the four bytes before them hold.
    #[inline(always)]
    fn five_bits(self, at: usize) -> [__m256i; 8] {
        let mut out = self.nibbles(at + 4);
        // SAFETY: `new` took proof of the features.
        unsafe {
            let fifths = self.quads(at)[0];
            // Spreads the four bits of a nibble over the four bytes of its lane.
            let spread = _mm256_set1_epi32(0x0204_0810);
            for i in 0..8 {
                let nibble =
                    _mm256_and_si256(_mm256_srlv_epi32(fifths, _mm256_set1_epi32(4 * i as i32)), _mm256_set1_epi32(15));
                out[i] =
                    _mm256_or_si256(out[i], _mm256_and_si256(_mm256_mullo_epi32(nibble, spread), _mm256_set1_epi8(16)));
            }
        }
        out
    }

    /// `count` bits of every byte, from bit `first` on.
    #[inline(always)]
    fn bits(self, bytes: __m256i, first: usize, count: usize) -> __m256i {
        // SAFETY: `new` took proof of the features.
        unsafe {
            let shifted = _mm256_srl_epi16(bytes, _mm_cvtsi32_si128(first as i32));
            _mm256_and_si256(shifted, _mm256_set1_epi8(((1 << count) - 1) as i8))
        }
    }

    /// `low` with `high` above its four bits.
    #[inline(always)]
    fn join(self, low: __m256i, high: __m256i) -> __m256i {
        // SAFETY: `new` took proof of the features.
        unsafe { _mm256_or_si256(low, _mm256_slli_epi16::<4>(high)) }
    }

    /// A K-quant's scale and offset for each group, from its first sixteen bytes.
    #[inline(always)]
    fn k_scales<const CENTRE: u8>(self, groups: &mut [Narrow<CENTRE, true>]) {
        let [both, scales, minimums, shared] = self.quads(0);
        let scales = [self.bits(scales, 0, 6), self.join(self.bits(shared, 0, 4), self.bits(scales, 6, 2))];
        let minimums = [self.bits(minimums, 0, 6), self.join(self.bits(shared, 4, 4), self.bits(minimums, 6, 2))];
        // SAFETY: `new` took proof of the features.
        unsafe {
            let words =
                _mm256_packus_epi32(_mm256_and_si256(both, _mm256_set1_epi32(0xFFFF)), _mm256_srli_epi32::<16>(both));
            let words = _mm256_permute4x64_epi64::<0xD8>(words);
            let step = _mm256_cvtph_ps(_mm256_castsi256_si128(words));
            let minimum_step =
                _mm256_xor_ps(_mm256_cvtph_ps(_mm256_extracti128_si256::<1>(words)), _mm256_set1_ps(-0.0));
            for (index, group) in groups[..8].iter_mut().enumerate() {
                let (shift, byte) = (_mm_cvtsi32_si128(index as i32 % 4 * 8), _mm256_set1_epi32(0xFF));
                let scale = _mm256_and_si256(_mm256_srl_epi32(scales[index / 4], shift), byte);
                let minimum = _mm256_and_si256(_mm256_srl_epi32(minimums[index / 4], shift), byte);
                group.scale = _mm256_mul_ps(step, _mm256_cvtepi32_ps(scale));
                group.offset =
                    self.centred::<CENTRE>(_mm256_mul_ps(minimum_step, _mm256_cvtepi32_ps(minimum)), group.scale);
            }
        }
    }

    /// The offset that makes up for counting stored values from `-CENTRE`.
    #[inline(always)]
    fn centred<const CENTRE: u8>(self, offset: __m256, scale: __m256) -> __m256 {
        // SAFETY: `new` took proof of the features.
        if CENTRE == 0 { offset } else { unsafe { _mm256_fmadd_ps(scale, _mm256_set1_ps(CENTRE.into()), offset) } }
    }
}

macro_rules! layout {
    ($name:ident, $bytes:literal, $count:literal x $group:ty, |$block:ident, $groups:ident, $tick:ident| $body:block) => {
        pub(super) struct $name;

        impl Layout for $name {
            type Group = $group;
            const BYTES: usize = $bytes;
            const GROUPS: usize = $count;

            #[inline(always)]
            fn unpack($block: Eight, $groups: &mut [$group], mut $tick: impl FnMut()) $body
        }
    };
}

layout!(Q8_0, 34, 1 x Wide, |block, groups, tick| {
    tick();
    groups[0].scale = block.halves(0);
    for half in 0..2 {
        for (i, quad) in block.quads(2 + 16 * half).into_iter().enumerate() {
            // SAFETY: an `Eight` proves the features.
            unsafe {
                groups[0].pairs[8 * half + 2 * i] = _mm256_maddubs_epi16(_mm256_set1_epi16(1), quad);
                groups[0].pairs[8 * half + 2 * i + 1] = _mm256_srai_epi16::<8>(quad);
            }
        }
    }
});

layout!(Q4_0, 18, 1 x Narrow<8, false>, |block, groups, tick| {
    tick();
    (groups[0].scale, groups[0].quads) = (block.halves(0), block.nibbles(2));
});

layout!(Q4_1, 20, 1 x Narrow<0, true>, |block, groups, tick| {
    tick();
    groups[0] = Narrow { scale: block.halves(0), offset: block.halves(2), quads: block.nibbles(4) };
});

layout!(Q5_0, 22, 1 x Narrow<16, false>, |block, groups, tick| {
    tick();
    (groups[0].scale, groups[0].quads) = (block.halves(0), block.five_bits(2));
});

layout!(Q5_1, 24, 1 x Narrow<16, true>, |block, groups, tick| {
    tick();
    let scale = block.halves(0);
    groups[0] = Narrow { scale, offset: block.centred::<16>(block.halves(2), scale), quads: block.five_bits(4) };
});

layout!(Q4_K, 144, 8 x Narrow<0, true>, |block, groups, tick| {
    block.k_scales(groups);
    for pair in 0..4 {
        for half in 0..2 {
            tick();
            for (i, quad) in block.quads(16 + 32 * pair + 16 * half).into_iter().enumerate() {
                groups[2 * pair].quads[4 * half + i] = block.bits(quad, 0, 4);
                groups[2 * pair + 1].quads[4 * half + i] = block.bits(quad, 4, 4);
            }
        }
    }
});

layout!(Q5_K, 176, 8 x Narrow<16, true>, |block, groups, tick| {
    block.k_scales(groups);
    let fifths = block.eight_quads(16);
    for pair in 0..4 {
        for half in 0..2 {
            tick();
            for (i, quad) in block.quads(48 + 32 * pair + 16 * half).into_iter().enumerate() {
                for side in 0..2 {
                    let fifth = block.bits(fifths[4 * half + i], 2 * pair + side, 1);
                    groups[2 * pair + side].quads[4 * half + i] = block.join(block.bits(quad, 4 * side, 4), fifth);
                }
            }
        }
    }
});

layout!(Q6_K, 210, 8 x Halved, |block, groups, tick| {
    let (scale, factors) = (block.halves(208), block.quads(192));
    for index in 0..16 {
        // SAFETY: an `Eight` proves the features.
        groups[index / 2].factors[index % 2] = unsafe {
            let lane_starts = _mm256_setr_epi32(0, 0x0404_0404, 0x0808_0808, 0x0C0C_0C0C, 0, 0x0404_0404, 0x0808_0808, 0x0C0C_0C0C);
            let pick = _mm256_add_epi8(lane_starts, _mm256_set1_epi8(index as i8 % 4));
            _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(factors[index / 4], pick))
        };
        groups[index / 2].scale = scale;
    }
    for part in 0..2 {
        for half in 0..2 {
            let highs = block.quads(128 + 32 * part + 16 * half);
            for side in 0..2 {
                tick();
                for (i, quad) in block.quads(64 * part + 32 * side + 16 * half).into_iter().enumerate() {
                    for nibble in 0..2 {
                        let high = block.bits(highs[i], 2 * side + 4 * nibble, 2);
                        groups[4 * part + side + 2 * nibble].quads[4 * half + i] = block.join(block.bits(quad, 4 * nibble, 4), high);
                    }
                }
            }
        }
    }
});
