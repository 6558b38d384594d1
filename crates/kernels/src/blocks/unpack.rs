//! From GGUF's block layouts to groups with a row in each lane. `reference.rs` spells the layouts out.

#![allow(non_camel_case_types)]

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Zeroable;

use super::groups::{Full, Group, Halved, Narrow, add_scaled};
use super::inputs::PairedInput;
use crate::lanes::Avx2;

pub(super) trait Layout {
    type Group: Group;
    /// Bytes and groups in a block.
    const BYTES: usize;
    const GROUPS: usize;

    /// Hands `emit` each group of the block with its number, in order.
    fn unpack(block: Eight<Self>, emit: impl FnMut(usize, Self::Group));

    /// For a block of one group that has a shorter way for a single token: `sums` with that token's products added.
    #[inline(always)]
    fn multiply_one(_block: Eight<Self>, _input: &<Self::Group as Group>::Input, _sums: __m256) -> Option<__m256> {
        None
    }
}

/// The same block of eight rows.
pub(super) struct Eight<'a, F: ?Sized> {
    start: *const u8,
    stride: usize,
    _rows: PhantomData<&'a F>,
}

impl<F: ?Sized> Copy for Eight<'_, F> {}

impl<F: ?Sized> Clone for Eight<'_, F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, F: Layout> Eight<'a, F> {
    /// The blocks in `range` of eight rows that are `stride` bytes long.
    #[inline(always)]
    pub fn blocks(_: Avx2, rows: &'a [u8], stride: usize, range: Range<usize>) -> impl Iterator<Item = Self> {
        assert!(rows.len() == 8 * stride && range.end * F::BYTES <= stride);
        range.map(move |block| Self { start: rows.as_ptr().wrapping_add(block * F::BYTES), stride, _rows: PhantomData })
    }

    #[inline(always)]
    fn read<V: bytemuck::Pod>(self, row: usize, at: usize) -> V {
        assert!(row < 8 && at + size_of::<V>() <= F::BYTES);
        // SAFETY: `blocks` checked that all eight blocks lie inside the data, and this read is inside one.
        unsafe { self.start.add(row * self.stride + at).cast::<V>().read_unaligned() }
    }

    /// Sixteen bytes of each row, as four vectors that hold four bytes of every row.
    #[inline(always)]
    fn quads(self, at: usize) -> [__m256i; 4] {
        // SAFETY: `blocks` took proof of the features.
        unsafe {
            let a = _mm256_set_m128i(self.read(4, at), self.read(0, at));
            let b = _mm256_set_m128i(self.read(5, at), self.read(1, at));
            let c = _mm256_set_m128i(self.read(6, at), self.read(2, at));
            let d = _mm256_set_m128i(self.read(7, at), self.read(3, at));
            let ab_low = _mm256_unpacklo_epi32(a, b);
            let ab_high = _mm256_unpackhi_epi32(a, b);
            let cd_low = _mm256_unpacklo_epi32(c, d);
            let cd_high = _mm256_unpackhi_epi32(c, d);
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
        // SAFETY: `blocks` took proof of the features.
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
            out[i] = self.bits(quads[i], 0, 4);
            out[i + 4] = self.bits(quads[i], 4, 4);
        }
        out
    }

    /// [`Self::nibbles`], under the fifth bits that the four bytes before them hold.
    #[inline(always)]
    fn five_bits(self, at: usize) -> [__m256i; 8] {
        let mut out = self.nibbles(at + 4);
        let fifths = self.quads(at)[0];
        for i in 0..8 {
            // SAFETY: `blocks` took proof of the features.
            out[i] = unsafe {
                // Each byte of a lane tests its own bit of the byte that holds all four.
                let own_bits = _mm256_set1_epi32(0x0804_0201 << (i % 2 * 4));
                let is_set = _mm256_cmpeq_epi8(_mm256_and_si256(self.pick::<4>(fifths, i / 2), own_bits), own_bits);
                _mm256_or_si256(out[i], _mm256_and_si256(is_set, _mm256_set1_epi8(16)))
            };
        }
        out
    }

    /// `count` bits of every byte, from bit `first` on.
    #[inline(always)]
    fn bits(self, bytes: __m256i, first: usize, count: usize) -> __m256i {
        // SAFETY: `blocks` took proof of the features.
        unsafe {
            let shifted = _mm256_srl_epi16(bytes, _mm_cvtsi32_si128(first as i32));
            _mm256_and_si256(shifted, _mm256_set1_epi8(((1 << count) - 1) as i8))
        }
    }

    /// `low` with `high` above its four bits.
    #[inline(always)]
    fn join(self, low: __m256i, high: __m256i) -> __m256i {
        // SAFETY: `blocks` took proof of the features.
        unsafe { _mm256_or_si256(low, _mm256_slli_epi16::<4>(high)) }
    }

    /// A K-quant's scale and offset for each group, from its first sixteen bytes.
    #[inline(always)]
    fn k_scales<const CENTRE: u8>(self) -> [(__m256, __m256); 8] {
        let [both, scales, minimums, shared] = self.quads(0);
        let scales = [self.bits(scales, 0, 6), self.join(self.bits(shared, 0, 4), self.bits(scales, 6, 2))];
        let minimums = [self.bits(minimums, 0, 6), self.join(self.bits(shared, 4, 4), self.bits(minimums, 6, 2))];
        // SAFETY: `blocks` took proof of the features.
        unsafe {
            let words =
                _mm256_packus_epi32(_mm256_and_si256(both, _mm256_set1_epi32(0xFFFF)), _mm256_srli_epi32::<16>(both));
            let words = _mm256_permute4x64_epi64::<0xD8>(words);
            let step = _mm256_cvtph_ps(_mm256_castsi256_si128(words));
            let minimum_step =
                _mm256_xor_ps(_mm256_cvtph_ps(_mm256_extracti128_si256::<1>(words)), _mm256_set1_ps(-0.0));
            let mut groups = [(step, step); 8];
            for index in 0..8 {
                let scale = _mm256_mul_ps(step, _mm256_cvtepi32_ps(self.pick::<1>(scales[index / 4], index % 4)));
                let minimum = _mm256_cvtepi32_ps(self.pick::<1>(minimums[index / 4], index % 4));
                groups[index] = (scale, self.centred::<CENTRE>(_mm256_mul_ps(minimum_step, minimum), scale));
            }
            groups
        }
    }

    /// Byte `index` of each lane, in the first `COPIES` bytes of that lane.
    #[inline(always)]
    fn pick<const COPIES: usize>(self, quads: __m256i, index: usize) -> __m256i {
        let mut sources = [-1i8; 32];
        for at in 0..32 {
            if at % 4 < COPIES {
                sources[at] = (at % 16 / 4 * 4 + index) as i8;
            }
        }
        // SAFETY: `blocks` took proof of the features.
        unsafe { _mm256_shuffle_epi8(quads, bytemuck::cast(sources)) }
    }

    /// [`Self::bits`] of each vector.
    #[inline(always)]
    fn all_bits(self, mut quads: [__m256i; 8], first: usize, count: usize) -> [__m256i; 8] {
        for i in 0..8 {
            quads[i] = self.bits(quads[i], first, count);
        }
        quads
    }

    /// A nibble of each byte of `lows`, under `count` bits of each byte of `highs`.
    #[inline(always)]
    fn joined(
        self,
        lows: &[__m256i; 8],
        nibble: usize,
        highs: &[__m256i; 8],
        first: usize,
        count: usize,
    ) -> [__m256i; 8] {
        let mut quads = self.all_bits(*lows, 4 * nibble, 4);
        for i in 0..8 {
            // SAFETY: `blocks` took proof of the features.
            quads[i] = unsafe {
                let moved = match first {
                    ..4 => _mm256_sll_epi16(highs[i], _mm_cvtsi32_si128(4 - first as i32)),
                    _ => _mm256_srl_epi16(highs[i], _mm_cvtsi32_si128(first as i32 - 4)),
                };
                _mm256_or_si256(quads[i], _mm256_and_si256(moved, _mm256_set1_epi8(((1 << count) - 1) << 4)))
            };
        }
        quads
    }

    /// The offset that makes up for counting stored values from `-CENTRE`.
    #[inline(always)]
    fn centred<const CENTRE: u8>(self, offset: __m256, scale: __m256) -> __m256 {
        // SAFETY: `blocks` took proof of the features.
        if CENTRE == 0 { offset } else { unsafe { _mm256_fmadd_ps(scale, _mm256_set1_ps(CENTRE.into()), offset) } }
    }
}

macro_rules! layout {
    ($name:ident, $bytes:literal, $count:literal x $group:ty, |$block:ident, $emit:ident| $body:block) => {
        pub(super) struct $name;

        impl Layout for $name {
            type Group = $group;
            const BYTES: usize = $bytes;
            const GROUPS: usize = $count;

            #[inline(always)]
            fn unpack($block: Eight<Self>, mut $emit: impl FnMut(usize, $group)) $body
        }
    };
}

/// Repeats code with a constant, so that shifts take it as an immediate.
macro_rules! unrolled {
    ($name:ident in $($value:literal)* => $body:block) => {$({
        let $name: usize = $value;
        $body
    })*};
}

pub(super) struct Q8_0;

impl Layout for Q8_0 {
    type Group = Full;
    const BYTES: usize = 34;
    const GROUPS: usize = 1;

    #[inline(always)]
    fn unpack(block: Eight<Self>, mut emit: impl FnMut(usize, Full)) {
        let mut quads = block.eight_quads(2);
        for i in 0..8 {
            // SAFETY: an `Eight` proves the features.
            quads[i] = unsafe { _mm256_xor_si256(quads[i], _mm256_set1_epi8(-128)) };
        }
        emit(0, Full { quads, scale: block.halves(0) });
    }

    /// Multiplies each row where it is, and transposes only the sums, which spares ten shuffles of sixteen.
    #[inline(always)]
    fn multiply_one(block: Eight<Self>, input: &PairedInput, sums: __m256) -> Option<__m256> {
        let halves: [__m128i; 2] = bytemuck::cast(input.quads);
        // SAFETY: an `Eight` proves the features.
        unsafe {
            let mut rows = [_mm256_setzero_si256(); 4];
            for row in 0..4 {
                for half in 0..2 {
                    let stored = _mm256_set_m128i(block.read(row + 4, 2 + 16 * half), block.read(row, 2 + 16 * half));
                    let from_zero = _mm256_xor_si256(stored, _mm256_set1_epi8(-128));
                    let words = _mm256_maddubs_epi16(from_zero, _mm256_broadcastsi128_si256(halves[half]));
                    rows[row] = _mm256_add_epi32(rows[row], _mm256_madd_epi16(words, _mm256_set1_epi16(1)));
                }
            }
            let [a, b, c, d] = rows;
            let ab = _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let cd = _mm256_add_epi32(_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            let all = _mm256_add_epi32(_mm256_unpacklo_epi64(ab, cd), _mm256_unpackhi_epi64(ab, cd));
            let exact = _mm256_add_epi32(all, _mm256_set1_epi32(input.less_128));
            Some(add_scaled(sums, exact, block.halves(0), input.scale))
        }
    }
}

layout!(Q4_0, 18, 1 x Narrow<8, false>, |block, emit| {
    emit(0, Narrow { quads: block.nibbles(2), scale: block.halves(0), offset: Zeroable::zeroed() });
});

layout!(Q4_1, 20, 1 x Narrow<0, true>, |block, emit| {
    emit(0, Narrow { quads: block.nibbles(4), scale: block.halves(0), offset: block.halves(2) });
});

layout!(Q5_0, 22, 1 x Narrow<16, false>, |block, emit| {
    emit(0, Narrow { quads: block.five_bits(2), scale: block.halves(0), offset: Zeroable::zeroed() });
});

layout!(Q5_1, 24, 1 x Narrow<16, true>, |block, emit| {
    let scale = block.halves(0);
    emit(0, Narrow { quads: block.five_bits(4), scale, offset: block.centred::<16>(block.halves(2), scale) });
});

layout!(Q4_K, 144, 8 x Narrow<0, true>, |block, emit| {
    let scales = block.k_scales::<0>();
    for pair in 0..4 {
        let lows = block.eight_quads(16 + 32 * pair);
        unrolled!(nibble in 0 1 => {
            let (scale, offset) = scales[2 * pair + nibble];
            emit(2 * pair + nibble, Narrow { quads: block.all_bits(lows, 4 * nibble, 4), scale, offset });
        });
    }
});

layout!(Q5_K, 176, 8 x Narrow<16, true>, |block, emit| {
    let scales = block.k_scales::<16>();
    let fifths = block.eight_quads(16);
    unrolled!(pair in 0 1 2 3 => {
        let lows = block.eight_quads(48 + 32 * pair);
        unrolled!(nibble in 0 1 => {
            let (scale, offset) = scales[2 * pair + nibble];
            let quads = block.joined(&lows, nibble, &fifths, 2 * pair + nibble, 1);
            emit(2 * pair + nibble, Narrow { quads, scale, offset });
        });
    });
});

layout!(Q6_K, 210, 8 x Halved, |block, emit| {
    let scale = block.halves(208);
    let factors = block.quads(192);
    for part in 0..2 {
        let lows = [block.eight_quads(64 * part), block.eight_quads(64 * part + 32)];
        let highs = block.eight_quads(128 + 32 * part);
        unrolled!(index in 0 1 2 3 => {
            let bytes = factors[2 * part + index / 2];
            let first = index % 2 * 2;
            let low = block.pick::<4>(bytes, first);
            let high = block.pick::<4>(bytes, first + 1);
            // SAFETY: an `Eight` proves the features.
            let factors = unsafe { [_mm256_srai_epi16::<8>(low), _mm256_srai_epi16::<8>(high)] };
            let quads = block.joined(&lows[index % 2], index / 2, &highs, 2 * index, 2);
            emit(4 * part + index, Halved { quads, factors, scale });
        });
    }
});
