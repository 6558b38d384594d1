//! The vector operations that kernels are written over. Each instruction set is one file that implements them.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
mod element;
mod intrinsics;
mod isa;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
mod traits;

pub(crate) use element::Element;
pub use isa::Isa;
pub(crate) use isa::with_lanes;
pub(crate) use traits::{Integers, Lanes, sum_lanes, top_for_sums};
