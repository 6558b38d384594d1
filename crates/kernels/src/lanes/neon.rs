//! NEON: eight lanes in two registers. Only the way to multiply bytes differs between Arm CPUs.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::{Pod, cast};
use half::{bf16, f16};

use super::intrinsics::{first, intrinsics};
use super::traits::{Integers, Lanes};

/// Proof that this CPU has NEON, and with `DOT` the dot-product extension, and with `I8MM` the matrix one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Neon<const DOT: bool = false, const I8MM: bool = false>(());

pub type NeonDot = Neon<true>;
pub type NeonI8mm = Neon<true, true>;

impl<const DOT: bool, const I8MM: bool> Neon<DOT, I8MM> {
    pub(super) fn detect() -> Option<Self> {
        let is_there = is_aarch64_feature_detected!("neon")
            && (!DOT || is_aarch64_feature_detected!("dotprod"))
            && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        is_there.then_some(Self(()))
    }
}

#[target_feature(enable = "neon,dotprod")]
fn with_dot<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "neon,dotprod,i8mm")]
fn with_i8mm<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Defines an instruction that adds byte products to `sum`. Stable Rust has no intrinsics for them.
macro_rules! byte_instruction {
    ($name:ident, $feature:literal, $template:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
            // SAFETY: the feature is enabled, and the instruction touches only these registers.
            unsafe {
                asm!($template, inout(vreg) sum, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags));
            }
            sum
        }
    };
}

byte_instruction!(sdot, "neon,dotprod", "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b");
byte_instruction!(smmla, "neon,i8mm", "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b");

type Floats = [float32x4_t; 2];
type Ints = [uint32x4_t; 2];

/// An intrinsic on each of the two registers, whatever the types of their lanes.
macro_rules! both {
    ($intrinsic:expr, $($vector:expr),*) => {
        [cast($intrinsic($(cast($vector[0])),*)), cast($intrinsic($(cast($vector[1])),*))]
    };
}

/// The sums of each two neighbouring byte products.
#[inline]
#[target_feature(enable = "neon")]
fn pair_products(a: int8x16_t, b: int8x16_t) -> int16x8_t {
    vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))
}

#[inline]
#[target_feature(enable = "neon")]
fn widen(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: the instruction is part of NEON, and touches only these registers.
    unsafe {
        asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack, preserves_flags));
    }
    floats
}

#[inline(always)]
fn twice<V: Pod>(register: impl Pod) -> [V; 2] {
    [cast(register); 2]
}

impl<const DOT: bool, const I8MM: bool> Lanes for Neon<DOT, I8MM> {
    const COUNT: usize = 8;
    const REGISTERS: usize = 16;
    type Floats = Floats;
    type Eight = Self;

    #[inline(always)]
    fn eight(self) -> Self {
        self
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves the features.
        unsafe {
            if I8MM {
                with_i8mm(body)
            } else if DOT {
                with_dot(body)
            } else {
                body()
            }
        }
    }

    intrinsics! {
        fn splat(self, value: f32) -> Floats { twice(vdupq_n_f32(value)) }
        fn load_f16(self, values: &[f16]) -> Floats { both!(widen, first::<[uint16x4_t; 2], _>(values)) }
        fn load_bf16(self, values: &[bf16]) -> Floats { both!(vshll_n_u16::<16>, first::<[uint16x4_t; 2], _>(values)) }
        fn add(self, a: Floats, b: Floats) -> Floats { both!(vaddq_f32, a, b) }
        fn mul(self, a: Floats, b: Floats) -> Floats { both!(vmulq_f32, a, b) }
        fn mul_add(self, a: Floats, b: Floats, sum: Floats) -> Floats { both!(vfmaq_f32, sum, a, b) }
        // NEON's own maximum treats zeros and NaNs otherwise than x86's.
        fn max(self, a: Floats, b: Floats) -> Floats {
            let is_greater: Ints = both!(vcgtq_f32, a, b);
            both!(vbslq_f32, is_greater, a, b)
        }
        fn sums(self, vectors: [Floats; 4]) -> [[f32; 4]; 2] {
            let [a, b, c, d]: [Ints; 4] = cast(vectors);
            let [ab_low, ab_high]: [Floats; 2] = cast(self.interleave_pairs(a, b));
            let [cd_low, cd_high]: [Floats; 2] = cast(self.interleave_pairs(c, d));
            let halves: Floats = both!(vpaddq_f32, self.add(ab_low, ab_high), self.add(cd_low, cd_high));
            [cast(vaddq_f32(halves[0], halves[1])), [0.0; 4]]
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe { asm!("prfm pldl2keep, [{0}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags)) }
    }
}

impl<const DOT: bool, const I8MM: bool> Integers for Neon<DOT, I8MM> {
    const PREFERS_WORDS: bool = false;
    const BYTE_CENTRE: u8 = 0;
    const HAS_MATRIX_DOT: bool = I8MM;
    type Ints = Ints;

    #[inline(always)]
    unsafe fn load_segments(self, first: *const u8, step: usize) -> Ints {
        // SAFETY: `self` proves the features, and the caller promises the bytes.
        unsafe { cast([vld1q_u8(first), vld1q_u8(first.add(step))]) }
    }

    #[inline(always)]
    fn repeat_bytes(self, bytes: [u8; 16]) -> Ints {
        twice(bytes)
    }

    #[inline(always)]
    fn gather<const N: usize>(self, table: &[u32; N], indices: Ints) -> Ints {
        let mut lanes: [u32; 8] = cast(indices);
        for lane in &mut lanes {
            *lane = table[*lane as usize % N];
        }
        cast(lanes)
    }

    #[inline(always)]
    fn largest_magnitude<const PAIRS: bool>(self, values: &[f32; 32]) -> f32 {
        // SAFETY: `self` proves the features.
        unsafe {
            // Compared as integers, a NaN is the largest magnitude.
            let mut top = vdupq_n_u32(0);
            for [low, high] in cast::<_, [Floats; 4]>(*values) {
                top = vmaxq_u32(top, vmaxq_u32(cast(vabsq_f32(low)), cast(vabsq_f32(high))));
                if PAIRS {
                    top = vmaxq_u32(top, cast(vabsq_f32(vpaddq_f32(low, high))));
                }
            }
            f32::from_bits(vmaxvq_u32(top))
        }
    }

    #[inline(always)]
    fn round_to_bytes(self, values: &[f32; 32], factor: f32) -> ([u32; 8], [[i16; 2]; 2]) {
        // SAFETY: `self` proves the features.
        unsafe {
            let mut words = [vdupq_n_s16(0); 4];
            for i in 0..4 {
                let scaled = self.mul(self.load_f32(&values[8 * i..]), self.splat(factor));
                words[i] = vuzp1q_s16(cast(vcvtnq_s32_f32(scaled[0])), cast(vcvtnq_s32_f32(scaled[1])));
            }
            let bytes: [int8x16_t; 2] = both!(vuzp1q_s8, [words[0], words[2]], [words[1], words[3]]);
            let mut sums = [[0; 2]; 2];
            for half in 0..2 {
                let pairs = vpaddlq_s8(bytes[half]);
                let pairs = vadd_s16(vget_low_s16(pairs), vget_high_s16(pairs));
                sums[half] = cast::<_, [[i16; 2]; 2]>(vadd_s16(pairs, vext_s16::<2>(pairs, pairs)))[0];
            }
            (cast(bytes), sums)
        }
    }

    intrinsics! {
        fn splat_int(self, value: u32) -> Ints { twice(vdupq_n_u32(value)) }
        fn and(self, a: Ints, b: Ints) -> Ints { both!(vandq_u32, a, b) }
        fn or(self, a: Ints, b: Ints) -> Ints { both!(vorrq_u32, a, b) }
        fn xor(self, a: Ints, b: Ints) -> Ints { both!(veorq_u32, a, b) }
        fn shift_left(self, a: Ints, bits: usize) -> Ints { both!(vshlq_u32, a, self.splat_int(bits as u32)) }
        fn shift_right(self, a: Ints, bits: usize) -> Ints {
            both!(vshlq_u32, a, self.splat_int((bits as u32).wrapping_neg()))
        }
        fn add_ints(self, a: Ints, b: Ints) -> Ints { both!(vaddq_u32, a, b) }
        fn add_where(self, base: Ints, flags: Ints, bits: u32, amount: u8) -> Ints {
            let is_set = both!(vtstq_u8, flags, self.splat_int(bits));
            both!(vaddq_u8, base, self.and(is_set, twice(vdupq_n_u8(amount))))
        }
        fn shuffle(self, table: Ints, indices: Ints) -> Ints { both!(vqtbl1q_u8, table, indices) }
        fn interleave(self, a: Ints, b: Ints) -> [Ints; 2] { [both!(vzip1q_u32, a, b), both!(vzip2q_u32, a, b)] }
        fn interleave_pairs(self, a: Ints, b: Ints) -> [Ints; 2] { [both!(vzip1q_u64, a, b), both!(vzip2q_u64, a, b)] }
        fn to_floats(self, signed: Ints) -> Floats { both!(vcvtq_f32_s32, signed) }
        fn widen_halves(self, halves: Ints) -> Floats { both!(widen, [vmovn_u32(halves[0]), vmovn_u32(halves[1])]) }
        fn dot(self, sum: Ints, stored: Ints, signed: Ints) -> Ints {
            if DOT {
                both!(sdot, sum, stored, signed)
            } else {
                let words: Ints = both!(pair_products, stored, signed);
                both!(vpadalq_s16, sum, words)
            }
        }
        fn dot_in_words(self, sum: Ints, stored: Ints, signed: Ints) -> Ints {
            let words: Ints = both!(pair_products, stored, signed);
            both!(vaddq_s16, sum, words)
        }
        fn weigh_words(self, words: Ints, factors: Ints) -> Ints {
            let weigh = |a, b| vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
            both!(weigh, words, factors)
        }
        fn matrix_dot(self, sum: Ints, stored: Ints, signed: Ints) -> Ints {
            assert!(I8MM);
            both!(smmla, sum, signed, stored)
        }
    }
}
