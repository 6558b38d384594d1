//! AVX-512 with VNNI: sixteen lanes.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::avx2::Avx2;
use super::intrinsics::{first, intrinsics};
use super::traits::{Integers, Lanes};

/// Proof that this CPU has AVX-512 F, BW, DQ, VL and VNNI as well as AVX2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Avx512(Avx2);

impl Avx512 {
    pub(super) fn detect(avx2: Avx2) -> Option<Self> {
        let is_there = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        is_there.then_some(Self(avx2))
    }
}

#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
fn enabled<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[inline]
#[target_feature(enable = "avx512f")]
fn pin(mut vector: __m512) -> __m512 {
    // SAFETY: the template is a comment, so nothing runs.
    unsafe { std::arch::asm!("/* {0} */", inout(zmm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl Lanes for Avx512 {
    const COUNT: usize = 16;
    const REGISTERS: usize = 32;
    type Floats = __m512;
    type Eight = Avx2;

    #[inline(always)]
    fn eight(self) -> Avx2 {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves the features.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load_f16(self, values: &[f16]) -> __m512 { _mm512_cvtph_ps(first(values)) }
        fn load_bf16(self, values: &[bf16]) -> __m512 {
            cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(first(values))))
        }
        fn repeat_f32(self, values: &[f32; 8]) -> __m512 { _mm512_broadcast_f32x8(cast(*values)) }
        fn repeat_f16(self, values: &[f16; 8]) -> __m512 { _mm512_cvtph_ps(_mm256_broadcastsi128_si256(cast(*values))) }
        fn repeat_bf16(self, values: &[bf16; 8]) -> __m512 {
            // Lane `i` takes bytes `2i` and `2i + 1` as its upper half.
            const UPPER: [u32; 8] =
                [0x0100_FFFF, 0x0302_FFFF, 0x0504_FFFF, 0x0706_FFFF, 0x0908_FFFF, 0x0B0A_FFFF, 0x0D0C_FFFF, 0x0F0E_FFFF];
            cast(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(*values)), cast([UPPER; 2])))
        }
        fn add(self, a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(self, a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn mul_add(self, a: __m512, b: __m512, sum: __m512) -> __m512 { _mm512_fmadd_ps(a, b, sum) }
        fn max(self, a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn sums(self, vectors: [__m512; 4]) -> [[f32; 4]; 2] {
            let [a, b, c, d] = vectors;
            let ab = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let cd = _mm512_add_ps(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            let quarters = _mm512_add_ps(_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xEE>(ab, cd));
            let low = _mm512_castps512_ps256(_mm512_shuffle_f32x4::<0x08>(quarters, quarters));
            let high = _mm512_castps512_ps256(_mm512_shuffle_f32x4::<0x0D>(quarters, quarters));
            cast(_mm256_add_ps(low, high))
        }
        fn pin(self, vector: __m512) -> __m512 { pin(vector) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        self.0.prefetch(address);
    }
}

impl Integers for Avx512 {
    const PREFERS_WORDS: bool = false;
    type Ints = __m512i;

    #[inline(always)]
    unsafe fn load_segments(self, first: *const u8, step: usize) -> __m512i {
        // SAFETY: `self` proves the features, and the caller promises the bytes.
        unsafe {
            let all = _mm512_castsi128_si512(_mm_loadu_si128(first.cast()));
            let all = _mm512_inserti32x4::<1>(all, _mm_loadu_si128(first.add(step).cast()));
            let all = cast(pin(cast(all)));
            let all = _mm512_inserti32x4::<2>(all, _mm_loadu_si128(first.add(2 * step).cast()));
            // Without the pins, the compiler joins the last two in a register first, which costs a shuffle.
            let all = cast(pin(cast(all)));
            _mm512_inserti32x4::<3>(all, _mm_loadu_si128(first.add(3 * step).cast()))
        }
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N], indices: __m512i) -> __m512i {
        let indices = self.and(indices, self.splat_int(const { N as u32 - 1 }));
        // SAFETY: `self` proves the features, and every index is now below `N`.
        unsafe { _mm512_i32gather_epi32::<4>(indices, table.as_ptr().cast()) }
    }

    #[inline(always)]
    fn largest_magnitude<const PAIRS: bool>(self, values: &[f32; 32]) -> f32 {
        self.0.largest_magnitude::<PAIRS>(values)
    }

    #[inline(always)]
    fn largest_with_sums(self, values: &[f32; 32]) -> f32 {
        self.0.largest_with_sums(values)
    }

    #[inline(always)]
    fn round_to_bytes(self, values: &[f32; 32], factor: f32) -> ([u32; 8], [[i16; 2]; 2]) {
        self.0.round_to_bytes(values, factor)
    }

    intrinsics! {
        fn splat_int(self, value: u32) -> __m512i { _mm512_set1_epi32(value as i32) }
        fn repeat_bytes(self, bytes: [u8; 16]) -> __m512i { _mm512_broadcast_i32x4(cast(bytes)) }
        fn and(self, a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(self, a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(self, a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shift_left(self, a: __m512i, bits: usize) -> __m512i { _mm512_sllv_epi32(a, self.splat_int(bits as u32)) }
        fn shift_right(self, a: __m512i, bits: usize) -> __m512i { _mm512_srlv_epi32(a, self.splat_int(bits as u32)) }
        fn add_ints(self, a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn add_where(self, base: __m512i, flags: __m512i, bits: u32, amount: u8) -> __m512i {
            let is_set = _mm512_test_epi8_mask(flags, self.splat_int(bits));
            _mm512_mask_add_epi8(base, is_set, base, _mm512_set1_epi8(amount as i8))
        }
        fn shuffle(self, table: __m512i, indices: __m512i) -> __m512i { _mm512_shuffle_epi8(table, indices) }
        fn interleave(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
            [_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b)]
        }
        fn interleave_pairs(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
            [_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b)]
        }
        fn to_floats(self, signed: __m512i) -> __m512 { _mm512_cvtepi32_ps(signed) }
        fn widen_halves(self, halves: __m512i) -> __m512 { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(halves)) }
        fn dot(self, sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sum, unsigned, signed)
        }
        fn dot_in_words(self, sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
            _mm512_add_epi16(sum, _mm512_maddubs_epi16(unsigned, signed))
        }
        fn weigh_words(self, words: __m512i, factors: __m512i) -> __m512i { _mm512_madd_epi16(words, factors) }
    }
}
