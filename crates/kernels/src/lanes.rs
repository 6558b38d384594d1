//! Eight F32 lanes, in AVX2 and in plain Rust. Both give the same bits.

use half::{bf16, f16};

/// The instruction set that kernels use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isa {
    /// Plain Rust, for any CPU.
    Portable,
    /// AVX2, and AVX-512 VNNI if the CPU has it.
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2, Option<Vnni>),
}

impl Isa {
    /// The fastest that this CPU has.
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
            let has_vnni = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512vnni");
            return Self::Avx2(Avx2(()), has_vnni.then_some(Vnni(())));
        }
        Self::Portable
    }

    /// AVX-512 changes no bit of a result, and this lets a test check that.
    pub fn without_avx512(self) -> Self {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2, _) => Self::Avx2(avx2, None),
            Self::Portable => self,
        }
    }

    #[cfg(target_arch = "x86_64")]
    pub(crate) fn vnni(self) -> Option<Vnni> {
        if let Self::Avx2(_, vnni) = self { vnni } else { None }
    }

    /// What people call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, None) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, Some(_)) => "AVX2 AVX-512-VNNI",
        }
    }
}

/// Evaluates an expression compiled for `$isa`, with `$lanes` bound to its [`Lanes`]. What the expression
/// calls must be `#[inline(always)]` to be compiled that way too.
macro_rules! with_lanes {
    ($isa:expr, |$lanes:pat_param| $body:expr) => {
        match $isa {
            $crate::Isa::Portable => {
                let $lanes = $crate::lanes::Portable;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2(avx2, _) => avx2.run(
                #[inline(always)]
                |$lanes| $body,
            ),
        }
    };
}
pub(crate) use with_lanes;

pub(crate) trait Lanes: Copy {
    type Vector: Copy;

    fn splat(self, value: f32) -> Self::Vector;
    fn load_f32(self, values: &[f32; 8]) -> Self::Vector;
    fn load_f16(self, values: &[f16; 8]) -> Self::Vector;
    fn load_bf16(self, values: &[bf16; 8]) -> Self::Vector;
    fn to_array(self, vector: Self::Vector) -> [f32; 8];
    /// `a * b + sum`, rounded once.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
    /// Adds up each vector's lanes in the order of [`sum_lanes`].
    fn sums(self, vectors: [Self::Vector; 4]) -> [f32; 4];
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a` where it is greater, and else `b`.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Makes the compiler finish `vector` here. A full register tile spills if later loads are moved ahead of it.
    fn pin(self, vector: Self::Vector) -> Self::Vector {
        vector
    }
    /// A hint only: the address need not be valid.
    fn prefetch(self, _address: *const u8) {}
}

#[inline(always)]
pub(crate) fn sum_lanes([a, b, c, d, e, f, g, h]: [f32; 8]) -> f32 {
    ((a + c) + (b + d)) + ((e + g) + (f + h))
}

/// A stored number that widens to F32 exactly.
pub(crate) trait Element: bytemuck::Pod + Default + Send + Sync {
    fn load<L: Lanes>(lanes: L, values: &[Self; 8]) -> L::Vector;
    fn round_from(values: &[f32], out: &mut [Self]);
}

impl Element for f32 {
    #[inline(always)]
    fn load<L: Lanes>(lanes: L, values: &[Self; 8]) -> L::Vector {
        lanes.load_f32(values)
    }

    fn round_from(values: &[f32], out: &mut [Self]) {
        out.copy_from_slice(values);
    }
}

macro_rules! half_element {
    ($half:ty, $load:ident) => {
        impl Element for $half {
            #[inline(always)]
            fn load<L: Lanes>(lanes: L, values: &[Self; 8]) -> L::Vector {
                lanes.$load(values)
            }

            fn round_from(values: &[f32], out: &mut [Self]) {
                half::slice::HalfFloatSliceExt::convert_from_f32_slice(out, values);
            }
        }
    };
}
half_element!(f16, load_f16);
half_element!(bf16, load_bf16);

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Lanes for Portable {
    type Vector = [f32; 8];

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; 8] {
        [value; 8]
    }

    #[inline(always)]
    fn load_f32(self, values: &[f32; 8]) -> [f32; 8] {
        *values
    }

    #[inline(always)]
    fn load_f16(self, values: &[f16; 8]) -> [f32; 8] {
        values.map(f16::to_f32)
    }

    #[inline(always)]
    fn load_bf16(self, values: &[bf16; 8]) -> [f32; 8] {
        values.map(bf16::to_f32)
    }

    #[inline(always)]
    fn to_array(self, vector: [f32; 8]) -> [f32; 8] {
        vector
    }

    #[inline(always)]
    fn mul_add(self, a: [f32; 8], b: [f32; 8], sum: [f32; 8]) -> [f32; 8] {
        std::array::from_fn(|lane| a[lane].mul_add(b[lane], sum[lane]))
    }

    #[inline(always)]
    fn add(self, a: [f32; 8], b: [f32; 8]) -> [f32; 8] {
        std::array::from_fn(|lane| a[lane] + b[lane])
    }

    #[inline(always)]
    fn mul(self, a: [f32; 8], b: [f32; 8]) -> [f32; 8] {
        std::array::from_fn(|lane| a[lane] * b[lane])
    }

    #[inline(always)]
    fn max(self, a: [f32; 8], b: [f32; 8]) -> [f32; 8] {
        std::array::from_fn(|lane| if a[lane] > b[lane] { a[lane] } else { b[lane] })
    }

    #[inline(always)]
    fn sums(self, vectors: [[f32; 8]; 4]) -> [f32; 4] {
        vectors.map(sum_lanes)
    }
}

/// Proof that this CPU has AVX2, FMA and F16C: only [`Isa::best`] makes one.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Avx2(());

/// Proof that it has AVX-512 F, VL and VNNI as well.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vnni(());

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use half::{bf16, f16};

    use super::{Avx2, Lanes, Vnni};

    impl Avx2 {
        #[inline(always)]
        pub(crate) fn run<R>(self, body: impl FnOnce(Self) -> R) -> R {
            #[target_feature(enable = "avx2,fma,f16c")]
            fn enabled<R>(proof: Avx2, body: impl FnOnce(Avx2) -> R) -> R {
                body(proof)
            }
            // SAFETY: `self` proves the features.
            unsafe { enabled(self, body) }
        }
    }

    impl Vnni {
        #[inline(always)]
        pub(crate) fn avx2(self) -> Avx2 {
            Avx2(())
        }

        #[inline(always)]
        pub(crate) fn run<R>(self, body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512vl,avx512vnni")]
            fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: `self` proves the features.
            unsafe { enabled(body) }
        }
    }

    impl Lanes for Avx2 {
        type Vector = __m256;

        #[inline(always)]
        fn splat(self, value: f32) -> __m256 {
            // SAFETY: `self` proves the features.
            unsafe { _mm256_set1_ps(value) }
        }

        #[inline(always)]
        fn load_f32(self, values: &[f32; 8]) -> __m256 {
            cast(*values)
        }

        #[inline(always)]
        fn load_f16(self, values: &[f16; 8]) -> __m256 {
            // SAFETY: `self` proves the features.
            unsafe { _mm256_cvtph_ps(cast(*values)) }
        }

        #[inline(always)]
        fn load_bf16(self, values: &[bf16; 8]) -> __m256 {
            // SAFETY: `self` proves the features.
            cast(unsafe { _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast(*values))) })
        }

        #[inline(always)]
        fn to_array(self, vector: __m256) -> [f32; 8] {
            cast(vector)
        }

        #[inline(always)]
        fn mul_add(self, a: __m256, b: __m256, sum: __m256) -> __m256 {
            // SAFETY: `self` proves the features.
            unsafe { _mm256_fmadd_ps(a, b, sum) }
        }

        #[inline(always)]
        fn sums(self, [a, b, c, d]: [__m256; 4]) -> [f32; 4] {
            // SAFETY: `self` proves the features.
            cast(unsafe {
                let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let halves = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xEE>(ab, cd));
                _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves))
            })
        }

        #[inline(always)]
        fn add(self, a: __m256, b: __m256) -> __m256 {
            // SAFETY: `self` proves the features.
            unsafe { _mm256_add_ps(a, b) }
        }

        #[inline(always)]
        fn mul(self, a: __m256, b: __m256) -> __m256 {
            // SAFETY: `self` proves the features.
            unsafe { _mm256_mul_ps(a, b) }
        }

        #[inline(always)]
        fn max(self, a: __m256, b: __m256) -> __m256 {
            // SAFETY: `self` proves the features.
            unsafe { _mm256_max_ps(a, b) }
        }

        #[inline(always)]
        fn pin(self, vector: __m256) -> __m256 {
            #[inline]
            #[target_feature(enable = "avx2")]
            fn pin(mut vector: __m256) -> __m256 {
                // SAFETY: the template is a comment, so nothing runs.
                unsafe {
                    std::arch::asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags))
                };
                vector
            }
            // SAFETY: `self` proves the features.
            unsafe { pin(vector) }
        }

        #[inline(always)]
        fn prefetch(self, address: *const u8) {
            // Into L2: on Zen 4, fetching into L1 loses up to a third of the bandwidth.
            // SAFETY: a prefetch never faults, whatever the address.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        }
    }
}
