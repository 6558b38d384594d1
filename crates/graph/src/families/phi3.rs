//! Phi-3, Phi-3.5 and Phi-4 are Llama with fused projections. They may rotate only part of a head, and use LongRoPE.

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::tensor_name;
use super::family::Family;
use super::rope_config::RopeConfig;
use super::{decoder, llama};
use crate::Error;
use crate::block::{FeedForward, Mixer};
use crate::layers::{Activation, Inputs, SelfAttention};
use crate::loader::Loader;
use crate::network::Network;

pub(super) const PHI3: Family = Family {
    architecture: "phi3",
    model_types: &["phi3"],
    defaults: r#"{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}"#,
    rope_pairing: Some(Pairing::Halves),
    read_config,
    tensor_name: |module| tensor_name(module, &[("self_attn.qkv_proj", "attn_qkv"), ("mlp.gate_up_proj", "ffn_up")]),
    build,
    ..llama::LLAMA
};

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    let head_size = llama::read_all_but_rope(json, checkpoint)?;
    llama::read_window(json, checkpoint)?;
    let config = RopeConfig { may_be_partial: true, ..RopeConfig::new(json)? };
    // The first of these models called LongRoPE by the other two names.
    if !matches!(config.kind()?, "longrope" | "su" | "yarn") {
        return config.store(checkpoint, head_size);
    }
    let pairs = config.store_rotation(checkpoint, head_size)? as usize / 2;
    for (name, key) in [("rope_factors_short.weight", "short_factor"), ("rope_factors_long.weight", "long_factor")] {
        let factors: Vec<f32> = config.section.require(key)?;
        if factors.len() != pairs {
            return Err(Error::Config(format!("{key} has {} entries, and {pairs} pairs are rotated", factors.len())));
        }
        checkpoint.tensors.push((name, factors));
    }
    let short_context: u32 = json.require("original_max_position_embeddings")?;
    checkpoint.set("rope.scaling.original_context_length", short_context);
    let short_context = f64::from(short_context);
    let stretch =
        config.section.get("factor")?.unwrap_or(json.require::<f64>("max_position_embeddings")? / short_context);
    let usual_magnitude = (1.0 + libm::log(stretch.max(1.0)) / libm::log(short_context)).sqrt() as f32;
    checkpoint.set("rope.scaling.attn_factor", config.section.get("attention_factor")?.unwrap_or(usual_magnitude));
    Ok(())
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let rope = decoder::rope(loader, Pairing::Halves)?;
    let window = decoder::window(loader)?;
    decoder::build(loader, |block| {
        let attention = SelfAttention { rope: Some(rope.clone()), window, ..block.attention_from(Inputs::fused)? };
        let feed_forward = block.mlp_tensors()?.fused(block.loader, Activation::Silu)?;
        block.pre_norm(Mixer::Attention(attention), FeedForward::Dense(feed_forward))
    })
}
