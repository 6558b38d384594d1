//! Matrix, attention and element-wise kernels on slices.
//!
//! Each output value is computed by one fixed sequence of operations. Work is split over output rows and
//! tokens, never over a sum, so no result depends on the batch, the thread count or the cache slot.

#![allow(unsafe_code)]
// In a register tile, one index runs over several small arrays at once.
#![allow(clippy::needless_range_loop)]

mod attention;
#[cfg(target_arch = "x86_64")]
mod blocks;
mod convolution;
mod delta_rule;
mod elementwise;
mod floats;
mod kv;
mod lanes;
mod logits;
mod matmul;
mod pool;
mod product;
pub mod reference;
mod routing;
mod rows;
mod snapshots;
mod touch;

pub use attention::{Attention, PositionBias, View};
pub use convolution::Convolution;
pub use delta_rule::DeltaRule;
pub use elementwise::{Activation, Pairing, exact_gelu, layer_norm, rms_norm, rotate, sigmoid_gate, soft_cap};
pub use kv::{KvStore, Precision};
pub use lanes::Isa;
pub use logits::{all_finite, argmax, log_sum_exp, reverse_divergence, top_k};
pub use matmul::multiply;
pub use pool::Pool;
pub use product::{Format, Matrix, Product, RowDot};
pub use routing::choose_experts;
pub use rows::Rows;
pub use snapshots::{Run, Snapshots};
pub use touch::touch;
