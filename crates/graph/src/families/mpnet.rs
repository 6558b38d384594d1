//! MPNet is RoBERTa without token types, and with T5's bias for distances beside its positions.

use std::sync::Arc;

use super::encoder::{self, ENCODER, Names, count_after, read_config, tensor_name};
use super::family::Family;
use super::roberta::HEAD_NAMES;
use crate::Error;
use crate::layers::{Heads, load_position_bias};
use crate::loader::Loader;
use crate::network::Network;

pub(super) const MPNET: Family = Family {
    architecture: "mpnet",
    model_types: &["mpnet"],
    read_config: |json, checkpoint| {
        // transformers takes these two whatever the configuration says.
        count_after(1, checkpoint);
        checkpoint.set("attention.relative_buckets_count", 32u32);
        read_config(json, checkpoint)
    },
    tensor_name: |module| tensor_name(module, &[NAMES, HEAD_NAMES].concat()),
    build,
    ..ENCODER
};

const NAMES: Names = &[
    ("encoder.relative_attention_bias", "attn_rel_b"),
    ("attention.attn.q", "attn_q"),
    ("attention.attn.k", "attn_k"),
    ("attention.attn.v", "attn_v"),
    ("attention.attn.o", "attn_output"),
    ("attention.LayerNorm", "attn_output_norm"),
];

fn build(loader: &mut Loader) -> Result<Network, Error> {
    const NAME: &str = "attn_rel_b.weight";
    let heads = Heads::load(loader, loader.size("embedding_length", None)?, 0, "")?;
    let mut bias = load_position_bias(loader, NAME, heads.queries, true)?.ok_or(Error::MissingTensor(NAME.into()))?;
    // Attention adds it before the scores are scaled, and MPNet after.
    bias.table.iter_mut().for_each(|value| *value *= (heads.size as f32).sqrt());
    let bias = Arc::new(bias);
    encoder::build(loader, |attention| attention.position_bias = Some(bias.clone()))
}
