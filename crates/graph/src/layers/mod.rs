//! The parts that families build their blocks from.

mod attend;
mod attention;
mod embedding;
mod feed_forward;
mod kv_cache;
mod linear;
mod norm;
mod position_bias;
mod rope;

pub(crate) use attention::{CrossAttention, HeadNorms, Projections, SelfAttention};
pub(crate) use embedding::Embedding;
pub(crate) use feed_forward::FeedForward;
pub(crate) use kv_cache::{Heads, KvCache};
pub(crate) use linear::Linear;
pub(crate) use norm::Norm;
pub(crate) use position_bias::load_position_bias;
pub(crate) use rope::Rope;
