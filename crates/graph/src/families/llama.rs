//! Llama; Mistral, which adds a sliding window; and Mixtral, which adds experts. GGUF calls all three `llama`.

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder;
use super::decoder_config::{allow_only, read_experts, read_sizes, refuse_set, tensor_name};
use super::family::{Body, Family, Treatment};
use super::rope_config::RopeConfig;
use crate::Error;
use crate::layers::SelfAttention;
use crate::loader::Loader;
use crate::network::Network;

pub(super) const LLAMA: Family = Family {
    architecture: "llama",
    model_types: &["llama"],
    defaults: r#"{"max_position_embeddings": 2048}"#,
    body: Body::Decoder,
    rope_pairing: Some(Pairing::Adjacent),
    read_config,
    tensor_name: |module| tensor_name(module, MIXTRAL_NAMES),
    treatment: |_, _| Ok(Treatment::Plain),
    reorder: None,
    misadapted_by_llama_cpp: &[],
    build,
};

pub(super) const MISTRAL: Family = Family {
    model_types: &["mistral"],
    defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}"#,
    read_config: |json, checkpoint| {
        read_config(json, checkpoint)?;
        read_window(json, checkpoint)
    },
    ..LLAMA
};

pub(super) const MIXTRAL: Family = Family {
    model_types: &["mixtral"],
    defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
        "num_local_experts": 8, "num_experts_per_tok": 2}"#,
    read_config: |json, checkpoint| {
        (MISTRAL.read_config)(json, checkpoint)?;
        read_experts(json, checkpoint, "num_local_experts")
    },
    ..LLAMA
};

const MIXTRAL_NAMES: &[(&str, &str)] = &[
    ("block_sparse_moe.gate", "ffn_gate_inp"),
    ("block_sparse_moe.experts.*.w1", "ffn_gate_exps"),
    ("block_sparse_moe.experts.*.w3", "ffn_up_exps"),
    ("block_sparse_moe.experts.*.w2", "ffn_down_exps"),
];

/// For any decoder with SiLU, RoPE on whole heads, and one kind of attention throughout.
pub(super) fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    let head_size = read_all_but_rope(json, checkpoint)?;
    RopeConfig::new(json)?.store(checkpoint, head_size)
}

/// Gives the size of a head.
pub(super) fn read_all_but_rope(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<u32, Error> {
    allow_only(json, "hidden_act", &["silu", "swish"])?;
    refuse_set(json, &["use_sliding_window"])?;
    let layer_types: Vec<&str> = json.get("layer_types")?.unwrap_or_default();
    if layer_types.iter().any(|kind| !["full_attention", "attention"].contains(kind)) {
        return Err(json.unsupported("layer_types"));
    }
    read_sizes(json, checkpoint)
}

/// For a family in which `sliding_window` holds for every layer.
pub(super) fn read_window(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    if let Some(window) = json.get::<u32>("sliding_window")? {
        checkpoint.set("attention.sliding_window", window);
    }
    Ok(())
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    build_with(loader, Pairing::Adjacent)
}

/// `pairing` must be the family's `rope_pairing`.
pub(super) fn build_with(loader: &mut Loader, pairing: Pairing) -> Result<Network, Error> {
    let rope = decoder::rope(loader, pairing)?;
    let window = decoder::window(loader)?;
    decoder::build(loader, |block| {
        let attention = SelfAttention { window, ..block.attention(&rope)? };
        block.usual(attention)
    })
}
