//! AVX2: eight lanes.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::intrinsics::{first, intrinsics};
use super::traits::{Integers, Lanes, SHARE_OF_SUMS};

/// Proof that this CPU has AVX2, FMA and F16C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let is_there =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        is_there.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn enabled<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut vector: __m256) -> __m256 {
    // SAFETY: the template is a comment, so nothing runs.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl Lanes for Avx2 {
    const COUNT: usize = 8;
    const REGISTERS: usize = 16;
    type Floats = __m256;
    type Eight = Self;

    #[inline(always)]
    fn eight(self) -> Self {
        self
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves the features.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load_f16(self, values: &[f16]) -> __m256 { _mm256_cvtph_ps(first(values)) }
        fn load_bf16(self, values: &[bf16]) -> __m256 {
            cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(first(values))))
        }
        fn add(self, a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul(self, a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn mul_add(self, a: __m256, b: __m256, sum: __m256) -> __m256 { _mm256_fmadd_ps(a, b, sum) }
        fn max(self, a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn sums(self, vectors: [__m256; 4]) -> [[f32; 4]; 2] {
            let [a, b, c, d] = vectors;
            let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let halves = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xEE>(ab, cd));
            [cast(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves))), [0.0; 4]]
        }
        fn pin(self, vector: __m256) -> __m256 { pin(vector) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // Into L2: on Zen 4, fetching into L1 loses up to a third of the bandwidth.
        // The compiler would move intrinsics together, and a burst of them stalls. It keeps these between the pins.
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe { std::arch::asm!("prefetcht1 [{0}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags)) }
    }
}

/// Magnitudes are compared as integers, so that a NaN is the largest.
impl Avx2 {
    #[inline(always)]
    fn magnitudes(self, vector: __m256) -> __m256i {
        self.and(cast(vector), self.splat_int(i32::MAX as u32))
    }

    /// The largest magnitude in each lane.
    #[inline(always)]
    fn tops<const PAIRS: bool>(self, values: &[f32; 32]) -> __m256i {
        let [a, b, c, d]: [__m256; 4] = cast(*values);
        // SAFETY: `self` proves the features.
        unsafe {
            let mut tops = _mm256_setzero_si256();
            for vector in [a, b, c, d] {
                tops = _mm256_max_epi32(tops, self.magnitudes(vector));
            }
            if PAIRS {
                for pairs in [_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d)] {
                    tops = _mm256_max_epi32(tops, self.magnitudes(pairs));
                }
            }
            tops
        }
    }

    #[inline(always)]
    fn largest_lane(self, tops: __m256i) -> f32 {
        // SAFETY: `self` proves the features.
        unsafe {
            let top = _mm_max_epi32(_mm256_castsi256_si128(tops), _mm256_extracti128_si256::<1>(tops));
            let top = _mm_max_epi32(top, _mm_shuffle_epi32::<0x4E>(top));
            cast(_mm_cvtsi128_si32(_mm_max_epi32(top, _mm_shuffle_epi32::<0xB1>(top))))
        }
    }
}

impl Integers for Avx2 {
    const PREFERS_WORDS: bool = true;
    type Ints = __m256i;

    #[inline(always)]
    unsafe fn load_segments(self, first: *const u8, step: usize) -> __m256i {
        // SAFETY: `self` proves the features, and the caller promises the bytes.
        unsafe { _mm256_loadu2_m128i(first.add(step).cast(), first.cast()) }
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N], indices: __m256i) -> __m256i {
        // The instruction takes about 11 cycles on Zen 3, but eight loads by way of the stack are slower still.
        let indices = self.and(indices, self.splat_int(const { N as u32 - 1 }));
        // SAFETY: `self` proves the features, and every index is now below `N`.
        unsafe { _mm256_i32gather_epi32::<4>(table.as_ptr().cast(), indices) }
    }

    #[inline(always)]
    fn largest_magnitude<const PAIRS: bool>(self, values: &[f32; 32]) -> f32 {
        self.largest_lane(self.tops::<PAIRS>(values))
    }

    #[inline(always)]
    fn largest_with_sums(self, values: &[f32; 32]) -> f32 {
        let [a, b, c, d]: [__m256; 4] = cast(*values);
        let first = self.add(cast(self.magnitudes(a)), cast(self.magnitudes(b)));
        let last = self.add(cast(self.magnitudes(c)), cast(self.magnitudes(d)));
        // SAFETY: `self` proves the features.
        unsafe {
            let fours = self.add(_mm256_permute2f128_ps::<0x21>(first, last), _mm256_blend_ps::<0xF0>(first, last));
            let eights = self.add(fours, _mm256_permute_ps::<0xB1>(fours));
            let for_sums = self.magnitudes(self.mul(eights, self.splat(SHARE_OF_SUMS)));
            self.largest_lane(_mm256_max_epi32(for_sums, self.tops::<true>(values)))
        }
    }

    #[inline(always)]
    fn round_to_bytes(self, values: &[f32; 32], factor: f32) -> ([u32; 8], [[i16; 2]; 2]) {
        // SAFETY: `self` proves the features.
        unsafe {
            let mut whole = [_mm256_setzero_si256(); 4];
            for i in 0..4 {
                whole[i] = _mm256_cvtps_epi32(self.mul(self.load_f32(&values[8 * i..]), self.splat(factor)));
            }
            let bytes =
                _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
            let bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            let sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
            let sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32::<0x4E>(sums));
            let sums: [[i16; 2]; 8] = cast(_mm256_add_epi16(sums, _mm256_shuffle_epi32::<0xB1>(sums)));
            (cast(bytes), [sums[0], sums[4]])
        }
    }

    intrinsics! {
        fn splat_int(self, value: u32) -> __m256i { _mm256_set1_epi32(value as i32) }
        fn repeat_bytes(self, bytes: [u8; 16]) -> __m256i { _mm256_broadcastsi128_si256(cast(bytes)) }
        fn and(self, a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(self, a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(self, a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn shift_left(self, a: __m256i, bits: usize) -> __m256i { _mm256_sllv_epi32(a, self.splat_int(bits as u32)) }
        fn shift_right(self, a: __m256i, bits: usize) -> __m256i { _mm256_srlv_epi32(a, self.splat_int(bits as u32)) }
        fn add_ints(self, a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn add_where(self, base: __m256i, flags: __m256i, bits: u32, amount: u8) -> __m256i {
            let bits = self.splat_int(bits);
            let is_set = _mm256_cmpeq_epi8(_mm256_and_si256(flags, bits), bits);
            _mm256_add_epi8(base, _mm256_and_si256(is_set, _mm256_set1_epi8(amount as i8)))
        }
        fn shuffle(self, table: __m256i, indices: __m256i) -> __m256i { _mm256_shuffle_epi8(table, indices) }
        fn interleave(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
            [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)]
        }
        fn interleave_pairs(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
            [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)]
        }
        fn to_floats(self, signed: __m256i) -> __m256 { _mm256_cvtepi32_ps(signed) }
        fn widen_halves(self, halves: __m256i) -> __m256 {
            let words = self.shuffle(halves, self.repeat_bytes([0, 1, 4, 5, 8, 9, 12, 13, 0, 1, 4, 5, 8, 9, 12, 13]));
            _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64::<0x08>(words)))
        }
        // Without the pins, the compiler reorders the integer additions, and spills.
        fn dot(self, sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
            let words = _mm256_maddubs_epi16(unsigned, signed);
            cast(pin(cast(_mm256_add_epi32(sum, _mm256_madd_epi16(words, _mm256_set1_epi16(1))))))
        }
        fn dot_in_words(self, sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
            cast(pin(cast(_mm256_add_epi16(sum, _mm256_maddubs_epi16(unsigned, signed)))))
        }
        fn weigh_words(self, words: __m256i, factors: __m256i) -> __m256i { _mm256_madd_epi16(words, factors) }
    }
}
