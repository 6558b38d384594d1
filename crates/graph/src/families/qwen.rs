//! Qwen2 is Llama with biases, which every `Linear` takes if the file has them. Qwen3 norms its queries and keys, and
//! Qwen3-MoE has experts in the blocks that have a router.

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::read_experts;
use super::family::Family;
use super::{decoder, llama};
use crate::Error;
use crate::layers::SelfAttention;
use crate::loader::Loader;
use crate::network::Network;

pub(super) const QWEN2: Family = Family {
    architecture: "qwen2",
    model_types: &["qwen2"],
    defaults: r#"{"max_position_embeddings": 32768}"#,
    rope_pairing: Some(Pairing::Halves),
    build: |loader| llama::build_with(loader, Pairing::Halves),
    ..llama::LLAMA
};

pub(super) const QWEN3: Family = Family {
    architecture: "qwen3",
    model_types: &["qwen3"],
    defaults: r#"{"max_position_embeddings": 32768, "head_dim": 128}"#,
    build: build_qwen3,
    ..QWEN2
};

pub(super) const QWEN3_MOE: Family = Family {
    architecture: "qwen3moe",
    model_types: &["qwen3_moe"],
    defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 4, "intermediate_size": 6144,
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}"#,
    read_config: read_moe_config,
    ..QWEN3
};

fn read_moe_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    llama::read_config(json, checkpoint)?;
    read_experts(json, checkpoint, "num_experts")?;
    checkpoint.set("expert_weights_norm", json.get("norm_topk_prob")?.unwrap_or(false));
    checkpoint.copy(json, &[("expert_feed_forward_length", "moe_intermediate_size")])
}

fn build_qwen3(loader: &mut Loader) -> Result<Network, Error> {
    let rope = decoder::rope(loader, Pairing::Halves)?;
    let window = decoder::window(loader)?;
    decoder::build(loader, |block| {
        let attention = SelfAttention { window, ..block.attention(&rope)? };
        let attention = block.with_head_norms(attention)?;
        block.usual(attention)
    })
}
