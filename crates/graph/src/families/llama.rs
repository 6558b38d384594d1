//! Llama, and Mistral, which adds a sliding window. Families that differ a little reuse the functions here.

use std::num::NonZeroU32;
use std::sync::Arc;

use kernels::{Activation, Pairing};

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::family::{Family, renamed};
use super::rope_config::read_rope;
use crate::Error;
use crate::layers::{Embedding, FeedForward, Heads, Norm, Projections, Rope, SelfAttention};
use crate::loader::Loader;
use crate::network::Network;
use crate::stack::{Block, Stack};

pub(super) const LLAMA: Family = Family {
    architecture: "llama",
    model_types: &["llama", "mistral"],
    has_encoder: false,
    rope_pairing: Some(Pairing::Adjacent),
    read_config: |json, checkpoint| read_config(json, checkpoint, DEFAULTS),
    tensor_name,
    build: |loader| build(loader, Pairing::Adjacent),
};

const MAX_HEAD_SIZE: u32 = 1 << 12;
const MISTRAL_WINDOW: u32 = 4096;

/// What a family's configuration class in transformers gives for the keys that config.json lacks.
#[derive(Clone, Copy)]
pub(super) struct Defaults {
    /// `None` divides the width among the heads.
    pub head_size: Option<u32>,
    /// `None` is one for each query head.
    pub key_heads: Option<u32>,
    pub context: u32,
    pub rope_base: f32,
    pub norm_epsilon: f32,
    pub is_tied: bool,
}

pub(super) const DEFAULTS: Defaults = Defaults {
    head_size: None,
    key_heads: None,
    context: 2048,
    rope_base: 10_000.0,
    norm_epsilon: 1e-6,
    is_tied: false,
};

pub(super) fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint, defaults: Defaults) -> Result<(), Error> {
    let width: u32 = json.require("hidden_size")?;
    let heads: NonZeroU32 = json.require("num_attention_heads")?;
    let head_size = json.get("head_dim")?.or(defaults.head_size).unwrap_or(width / heads);
    if head_size > MAX_HEAD_SIZE {
        return Err(json.unsupported("head_dim"));
    }
    if !matches!(json.get("hidden_act")?, None | Some("silu" | "swish")) {
        return Err(json.unsupported("hidden_act"));
    }
    if json.is_set("use_sliding_window") {
        return Err(json.unsupported("use_sliding_window"));
    }
    let layer_types: Vec<&str> = json.get("layer_types")?.unwrap_or_default();
    if layer_types.iter().any(|kind| *kind != "full_attention") {
        return Err(json.unsupported("layer_types"));
    }

    checkpoint.is_tied = json.get("tie_word_embeddings")?.unwrap_or(defaults.is_tied);
    let counts = [
        ("vocab_size", "vocab_size", None),
        ("context_length", "max_position_embeddings", Some(defaults.context)),
        ("embedding_length", "hidden_size", None),
        ("feed_forward_length", "intermediate_size", None),
        ("block_count", "num_hidden_layers", None),
        ("attention.head_count", "num_attention_heads", None),
        ("attention.head_count_kv", "num_key_value_heads", defaults.key_heads.or(Some(heads.get()))),
    ];
    checkpoint.copy(json, &counts)?;
    for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
        checkpoint.set(key, head_size);
    }
    checkpoint
        .set("attention.layer_norm_rms_epsilon", json.get::<f32>("rms_norm_eps")?.unwrap_or(defaults.norm_epsilon));
    if json.get("model_type")? == Some("mistral") {
        // An explicit null turns the window off; an absent key does not.
        let window =
            if json.raw("sliding_window").is_some() { json.get("sliding_window")? } else { Some(MISTRAL_WINDOW) };
        if let Some(window) = window {
            checkpoint.set("attention.sliding_window", window);
        }
    }
    read_rope(json, checkpoint, head_size, defaults.rope_base)
}

const OUTSIDE_BLOCKS: &[(&str, &str)] =
    &[("model.embed_tokens", "token_embd"), ("model.norm", "output_norm"), ("lm_head", "output")];

const IN_A_BLOCK: &[(&str, &str)] = &[
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

pub(super) fn tensor_name(module: &str) -> Option<String> {
    let Some(in_layers) = module.strip_prefix("model.layers.") else {
        return renamed(OUTSIDE_BLOCKS, module).map(String::from);
    };
    let (block, part) = in_layers.split_once('.')?;
    Some(format!("blk.{}.{}", block.parse::<u32>().ok()?, renamed(IN_A_BLOCK, part)?))
}

/// The epsilon of every norm.
pub(super) fn epsilon(loader: &Loader) -> Result<f32, Error> {
    loader.positive("attention.layer_norm_rms_epsilon", 1e-5)
}

/// `pairing` must be the family's `rope_pairing`.
pub(super) fn build(loader: &mut Loader, pairing: Pairing) -> Result<Network, Error> {
    let width = loader.size("embedding_length", None)?;
    let heads = Heads::load(loader, width)?;
    let epsilon = epsilon(loader)?;
    if loader.setting::<usize>("expert_count")?.is_some_and(|experts| experts > 0) {
        return Err(
            loader.bad_setting("expert_count", "makes this a mixture of experts, which is not supported".into())
        );
    }
    let window = loader.setting("attention.sliding_window")?.filter(|&window| window > 0);
    let (embedding, head) = Embedding::load_with_head(loader, width)?;

    let mut blocks = Vec::new();
    for index in 0..loader.size("block_count", None)? {
        let name = |part: &str| format!("blk.{index}.{part}");
        let projections = Projections::load(loader, &name("attn"), "output", width, heads)?;
        blocks.push(Block {
            attention_norm: Norm::load(loader, &name("attn_norm"), width, epsilon)?,
            attention: SelfAttention { window, ..SelfAttention::new(projections) },
            cross_attention: None,
            feed_forward_norm: Norm::load(loader, &name("ffn_norm"), width, epsilon)?,
            feed_forward: FeedForward::gated(loader, &name("ffn"), width, Activation::Silu)?,
        });
    }
    // Only now have the matrices vouched for the size of a head.
    let rope = Arc::new(Rope::load(loader, heads.size, pairing)?);
    for block in &mut blocks {
        block.attention.rope = Some(rope.clone());
    }

    let final_norm = Norm::load(loader, "output_norm", width, epsilon)?;
    Ok(Network {
        encoder: None,
        decoder: Stack { embedding, blocks, final_norm },
        head,
        context: Some(loader.size("context_length", None)?),
        has_tied_embeddings: Embedding::is_tied(loader),
        overflows_f16: false,
    })
}
