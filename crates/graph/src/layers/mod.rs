//! The parts that families build their blocks from.

mod activation;
mod adaptation;
mod attend;
mod attention;
mod convolution;
mod cross_attention;
mod delta_net;
mod embedding;
mod experts;
mod feed_forward;
mod head;
mod kv_cache;
mod linear;
mod norm;
mod per_layer;
mod position_bias;
mod positions;
mod rope;

pub(crate) use activation::{ACTIVATION_KEY, Activation, load_activation, stored_activation};
pub(crate) use attention::{HeadNorms, Inputs, QueryGrowth, SelfAttention};
pub(crate) use convolution::ShortConvolution;
pub(crate) use cross_attention::CrossAttention;
pub(crate) use delta_net::DeltaNet;
pub(crate) use embedding::Embedding;
pub(crate) use experts::{ExpertNorms, Experts, SharedExpert};
pub(crate) use feed_forward::{Mlp, MlpTensors};
pub(crate) use head::Head;
pub(crate) use kv_cache::{Heads, KvCache};
pub(crate) use linear::Linear;
pub(crate) use norm::Norm;
pub(crate) use per_layer::{PerLayerEmbedding, PerLayerGate};
pub(crate) use position_bias::load_position_bias;
pub(crate) use positions::Positions;
pub(crate) use rope::Rope;
