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
mod elementwise;
mod floats;
mod kv;
mod lanes;
mod logits;
mod matmul;
mod pool;
mod product;
pub mod reference;
mod rows;
mod touch;

pub use attention::{Attention, PositionBias, View};
pub use elementwise::{Activation, Pairing, rms_norm, rotate};
pub use kv::{KvStore, Precision};
pub use lanes::Isa;
pub use logits::{all_finite, argmax, log_sum_exp, reverse_divergence, top_k};
pub use matmul::multiply;
pub use pool::Pool;
pub use product::{Format, Matrix, Product, RowDot};
pub use rows::Rows;
pub use touch::touch;
