//! Gemma 3 has a norm before and after each layer, and a sliding window in five blocks of six.

use std::num::NonZeroUsize;
use std::sync::Arc;

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder::{self, BlockLoader};
use super::decoder_config::{allow_only, blocks_of_kind, read_sizes, refuse_set, tensor_name};
use super::family::{Body, Family, Treatment};
use super::rope_config::RopeConfig;
use crate::Error;
use crate::block::{FeedForward, Mixer};
use crate::layers::{Activation, Rope};
use crate::loader::{ByBlock, Loader};
use crate::network::Network;

pub(super) const GEMMA3: Family = Family {
    architecture: "gemma3",
    model_types: &["gemma3_text"],
    // The checkpoints with a vision tower leave many of these out.
    defaults: r#"{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
        "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
        "rope_theta": 1e6, "rope_local_base_freq": 1e4}"#,
    body: Body::Decoder,
    rope_pairing: Some(Pairing::Halves),
    read_config,
    tensor_name: |module| tensor_name(module, NORM_NAMES),
    treatment: |_, name| Ok(if name.ends_with("_norm.weight") { Treatment::PlusOne } else { Treatment::Plain }),
    reorder: None,
    misadapted_by_llama_cpp: &[],
    build: |loader| build(loader, true),
};

/// EmbeddingGemma, in which tokens look both ways.
pub(super) const GEMMA_EMBEDDING: Family =
    Family { architecture: "gemma-embedding", body: Body::Encoder, build: |loader| build(loader, false), ..GEMMA3 };

pub(super) const NORM_NAMES: &[(&str, &str)] = &[
    ("post_attention_layernorm", "post_attention_norm"),
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
];

pub(super) const SLIDING_BLOCKS: &str = "attention.sliding_window_pattern";

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    refuse_set(json, &["attn_logit_softcapping"])?;
    let head_size = read_shared_config(json, checkpoint)?;
    RopeConfig::for_layers(json, "full_attention")?.store(checkpoint, head_size)?;
    // transformers' class for Gemma 3 with a tower leaves the logits as they are.
    if !checkpoint.has_towers {
        read_soft_cap(json, checkpoint)?;
    }
    let period: NonZeroUsize = json.require("sliding_window_pattern")?;
    checkpoint
        .set_flags(SLIDING_BLOCKS, &blocks_of_kind(json, "sliding_attention", |index| (index + 1) % period != 0)?);
    checkpoint.set("attention.scale", json.require::<f32>("query_pre_attn_scalar")?.sqrt().recip());
    Ok(())
}

pub(super) fn read_soft_cap(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    if let Some(cap) = json.get::<f32>("final_logit_softcapping")? {
        checkpoint.set("final_logit_softcapping", cap);
    }
    Ok(())
}

/// What Gemma 4 has too. Gives the size of a head.
pub(super) fn read_shared_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<u32, Error> {
    allow_only(json, "hidden_activation", &["gelu_pytorch_tanh", "gelu_new"])?;
    checkpoint.copy(json, &[("attention.sliding_window", "sliding_window")])?;
    let local = json.section("rope_parameters")?.section("sliding_attention")?;
    allow_only(&local, "rope_type", &["default"])?;
    let base: f32 = local.get("rope_theta")?.unwrap_or(json.require("rope_local_base_freq")?);
    checkpoint.set("rope.freq_base_swa", base);
    read_sizes(json, checkpoint)
}

/// The block's window, if it has one.
pub(super) fn window(block: &BlockLoader) -> Result<Option<usize>, Error> {
    let is_sliding = match block.loader.setting(SLIDING_BLOCKS)?.unwrap_or(ByBlock::All(6)) {
        ByBlock::All(period) => !(block.index + 1).is_multiple_of(period),
        ByBlock::Each(_) => block.flag(SLIDING_BLOCKS)? == Some(true),
    };
    Ok(decoder::window(block.loader)?.filter(|_| is_sliding))
}

/// The rotation in the blocks with a window, which is never scaled.
pub(super) fn local_rope(loader: &Loader, head_size: usize) -> Result<Arc<Rope>, Error> {
    Ok(Rope::plain(head_size, Pairing::Halves, loader.positive("rope.freq_base_swa", 10_000.0)?).into())
}

/// Scales the embeddings, and caps the logits.
pub(super) fn finish(loader: &Loader, mut network: Network) -> Result<Network, Error> {
    network.stack.embedding.scale = (loader.size("embedding_length", None)? as f32).sqrt();
    if let Some(head) = &mut network.head {
        head.soft_cap = loader.setting("final_logit_softcapping")?.filter(|&cap: &f32| cap != 0.0);
    }
    network.overflows_f16 = true;
    Ok(network)
}

fn build(loader: &mut Loader, is_causal: bool) -> Result<Network, Error> {
    let rope = decoder::rope(loader, Pairing::Halves)?;
    let local_rope = local_rope(loader, rope.head_size)?;
    // llama.cpp's files lack the scale. Only the model of 27B, with its 62 blocks, has an unusual one.
    let is_27b = loader.size("block_count", None)? == 62;
    let mut network = decoder::build(loader, |block| {
        let window = window(block)?;
        let attention = block.attention(if window.is_some() { &local_rope } else { &rope })?;
        let mut attention = block.with_head_norms(attention)?;
        if is_27b {
            attention.scale = (attention.heads.queries as f32 / block.width as f32).sqrt();
        }
        attention.scale = block.loader.positive("attention.scale", attention.scale)?;
        attention.window = window.map(|size| if is_causal { size } else { size / 2 + 1 });
        let feed_forward = FeedForward::Dense(block.gated_mlp(Activation::Gelu)?);
        let pre_normed = block.pre_norm(Mixer::Attention(attention), feed_forward)?;
        block.with_post_norms(pre_normed)
    })?;
    network.stack.is_causal = is_causal;
    network.head = network.head.filter(|_| is_causal);
    finish(loader, network)
}
