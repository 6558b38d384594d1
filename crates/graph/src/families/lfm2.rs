//! LFM2 has a gated short convolution in most blocks, and attention in the others.

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::{blocks_of_kind, read_sizes, tensor_name};
use super::family::Family;
use super::rope_config::RopeConfig;
use super::{decoder, llama};
use crate::Error;
use crate::block::Mixer;
use crate::layers::{Norm, ShortConvolution};
use crate::loader::Loader;
use crate::network::Network;

pub(super) const LFM2: Family = Family {
    architecture: "lfm2",
    model_types: &["lfm2"],
    defaults: r#"{"max_position_embeddings": 128000, "num_key_value_heads": 8, "intermediate_size": 12288,
        "rope_theta": 1e6, "norm_eps": 1e-5, "tie_word_embeddings": true, "conv_L_cache": 3,
        "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256}"#,
    rope_pairing: Some(Pairing::Halves),
    read_config,
    tensor_name: |module| tensor_name(module, NAMES),
    build,
    ..llama::LLAMA
};

const NAMES: &[(&str, &str)] = &[
    ("model.embedding_norm", "token_embd_norm"),
    ("operator_norm", "attn_norm"),
    ("conv.in_proj", "shortconv.in_proj"),
    ("conv.conv", "shortconv.conv"),
    ("conv.out_proj", "shortconv.out_proj"),
    ("self_attn.q_layernorm", "attn_q_norm"),
    ("self_attn.k_layernorm", "attn_k_norm"),
    ("self_attn.out_proj", "attn_output"),
    ("ffn_norm", "ffn_norm"),
    ("feed_forward.w1", "ffn_gate"),
    ("feed_forward.w3", "ffn_up"),
    ("feed_forward.w2", "ffn_down"),
];

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    let head_size = read_sizes(json, checkpoint)?;
    RopeConfig::new(json)?.store(checkpoint, head_size)?;
    checkpoint.is_tied = json.get("tie_embedding")?.unwrap_or(checkpoint.is_tied);
    checkpoint.set("attention.layer_norm_rms_epsilon", json.require::<f32>("norm_eps")?);
    checkpoint.set("feed_forward_length", inner_width(json)?);
    checkpoint.copy(json, &[("shortconv.l_cache", "conv_L_cache")])?;

    // GGUF marks a convolution by having no key heads.
    let with_attention: Option<Vec<usize>> = json.get("full_attn_idxs")?;
    let usual = |index| with_attention.as_ref().is_some_and(|listed| !listed.contains(&index));
    let key_heads: i32 = json.require("num_key_value_heads")?;
    let heads_of = |is_convolution| if is_convolution { 0 } else { key_heads };
    let by_block: Vec<_> = blocks_of_kind(json, "conv", usual)?.into_iter().map(heads_of).collect();
    checkpoint.set("attention.head_count_kv", &by_block[..]);
    Ok(())
}

fn inner_width(json: &ConfigJson) -> Result<u32, Error> {
    let given: u32 = json.get("block_ff_dim")?.unwrap_or(json.require("intermediate_size")?);
    if !json.is_set("block_auto_adjust_ff_dim") {
        return Ok(given);
    }
    let two_thirds = (2.0 * f64::from(given) / 3.0).floor();
    let Some(multiplier) = json.get::<f64>("block_ffn_dim_multiplier")? else { return Ok(two_thirds as u32) };
    let rounded = ((multiplier * two_thirds) as u32).checked_next_multiple_of(json.require("block_multiple_of")?);
    rounded.ok_or_else(|| json.unsupported("block_multiple_of"))
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    if decoder::window(loader)?.is_some() {
        return Err(loader.bad_setting("attention.sliding_window", "is not supported in this family".into()));
    }
    let rope = decoder::rope(loader, Pairing::Halves)?;
    let width = loader.size("embedding_length", None)?;
    // In spite of its name, this norm comes last.
    let final_norm = Norm::load(loader, "token_embd_norm", width, decoder::epsilon(loader)?)?;
    decoder::build_with_norm(loader, final_norm, |block| {
        if block.flag("attention.head_count_kv")? == Some(false) {
            let convolution = ShortConvolution::load(block.loader, &block.name("shortconv"), width)?;
            let feed_forward = block.feed_forward()?;
            return block.pre_norm(Mixer::Convolution(convolution), feed_forward);
        }
        let attention = block.attention(&rope)?;
        let attention = block.with_head_norms(attention)?;
        block.usual(attention)
    })
}
