//! Matrix, attention and element-wise kernels on slices.
//!
//! Each output value is computed by one fixed sequence of operations. Work is split over output rows and
//! tokens, never over a sum, so no result depends on the batch, the thread count or the cache slot.

#![allow(unsafe_code)]
// Other architectures lack the integer vectors that `blocks` is written over.
#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused))]
// In a register tile, one index runs over several small arrays at once.
#![allow(clippy::needless_range_loop)]

mod aligned;
mod attention;
mod bias;
mod blocks;
mod codebooks;
mod convolution;
mod delta_rule;
mod dense;
mod elementwise;
mod floats;
mod kv;
mod lanes;
mod logits;
mod lookahead;
pub mod maths;
mod matmul;
mod plain;
mod pool;
mod product;
pub mod reference;
mod repacking;
mod routing;
mod rows;
mod snapshots;
mod touch;

pub use attention::{Attention, View};
pub use bias::{Bias, ContentBias, PositionBias};
pub use convolution::Convolution;
pub use delta_rule::DeltaRule;
pub use dense::{Dense, Product};
pub use elementwise::{Activation, Pairing, add_scaled, layer_norm, rms_norm, rotate, sigmoid_gate, soft_cap};
pub use kv::{CacheType, KvStore};
pub use lanes::Isa;
pub use logits::{all_finite, argmax, log_sum_exp, reverse_divergence, top_k};
pub use matmul::{Multiplication, matmul, matmul_all};
pub use pool::Pool;
pub use product::{Projection, Weights};
pub use repacking::Repacking;
pub use routing::choose_experts;
pub use rows::Rows;
pub use snapshots::{Run, Snapshots};
pub use touch::touch;

/// The version of the arithmetic. It rises only when a correction changes the bits of some result.
///
/// Version 2 gave kernels to the types that used ggml's, and took its maths functions from `libm` instead of the system.
pub const ARITHMETIC_VERSION: u32 = 2;
