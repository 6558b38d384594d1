//! Choosing an instruction set at run time.

use std::sync::OnceLock;

#[cfg(target_arch = "aarch64")]
use super::neon::{Neon, NeonDot, NeonI8mm};
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};

/// The instruction set that kernels use. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isa {
    /// Plain Rust, for any CPU.
    Portable,
    /// AVX2, and AVX-512 VNNI if the CPU has it.
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2, Option<Avx512>),
    /// NEON, and its dot-product and matrix extensions if the CPU has them.
    #[cfg(target_arch = "aarch64")]
    Neon(Neon, Option<NeonDot>, Option<NeonI8mm>),
}

static BEST: OnceLock<Isa> = OnceLock::new();

impl Isa {
    /// Those that this CPU has, from the slowest to the fastest.
    pub fn available() -> Vec<Self> {
        let mut found = vec![Self::Portable];
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = Avx2::detect() {
            found.push(Self::Avx2(avx2, None));
            found.extend(Avx512::detect(avx2).map(|avx512| Self::Avx2(avx2, Some(avx512))));
        }
        #[cfg(target_arch = "aarch64")]
        if let Some(neon) = Neon::detect() {
            found.push(Self::Neon(neon, None, None));
            found.extend(NeonDot::detect().map(|dot| Self::Neon(neon, Some(dot), None)));
            found.extend(NeonI8mm::detect().map(|i8mm| Self::Neon(neon, NeonDot::detect(), Some(i8mm))));
        }
        found
    }

    /// The fastest that this CPU has, unless [`Self::prefer`] chose another.
    pub fn best() -> Self {
        *BEST.get_or_init(|| Self::available().pop().expect("plain Rust runs anywhere"))
    }

    /// Makes this the one that [`Self::best`] gives. Returns false if that has already given another.
    pub fn prefer(self) -> bool {
        *BEST.get_or_init(|| self) == self
    }

    /// What people call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, None) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, Some(_)) => "AVX2 AVX-512-VNNI",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_, _, Some(_)) => "NEON dotprod i8mm",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_, Some(_), None) => "NEON dotprod",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_, None, None) => "NEON",
        }
    }
}

/// Evaluates an expression compiled for `$isa`, with `$lanes` bound to its widest vectors.
macro_rules! with_lanes {
    ($isa:expr, |$lanes:pat_param| $body:expr) => {
        match $isa {
            $crate::Isa::Portable => with_lanes!(@on $crate::lanes::portable::Portable, $lanes, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2(avx2, None) => with_lanes!(@on avx2, $lanes, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2(_, Some(avx512)) => with_lanes!(@on avx512, $lanes, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon(neon, ..) => with_lanes!(@on neon, $lanes, $body),
        }
    };
    (@on $proof:expr, $lanes:pat_param, $body:expr) => {
        $crate::lanes::Lanes::run(
            $proof,
            #[inline(always)]
            || {
                let $lanes = $proof;
                $body
            },
        )
    };
}
pub(crate) use with_lanes;
