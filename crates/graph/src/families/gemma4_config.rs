//! From Gemma 4's config.json to GGUF's settings.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::blocks_of_kind;
use super::gemma3::{self, SLIDING_BLOCKS};
use super::rope_config::RopeConfig;
use crate::Error;
use crate::layers::Heads;

pub(super) const DEFAULTS: &str = r#"{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
    "global_head_dim": 512, "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 512,
    "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 0, "rope_local_base_freq": 1e4, "rope_parameters":
    {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}}"#;

pub(super) const UNIFIED_DEFAULTS: &str = r#"{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
    "global_head_dim": 512, "max_position_embeddings": 262144, "tie_word_embeddings": true, "sliding_window": 1024,
    "num_kv_shared_layers": 0, "rope_local_base_freq": 1e4, "rope_parameters":
    {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}}"#;

/// The heads of the blocks with full attention, where they differ from the others'.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct GlobalHeads {
    head_dim: Option<u32>,
    num_key_value_heads: Option<i32>,
}

pub(super) fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    if json.get("use_bidirectional_attention")? == Some("all") {
        return Err(json.unsupported("use_bidirectional_attention"));
    }
    let local_size = gemma3::read_shared_config(json, checkpoint)?;
    gemma3::read_soft_cap(json, checkpoint)?;
    let mut are_sliding = blocks_of_kind(json, "sliding_attention", |index| (index + 1) % 6 != 0)?;
    // transformers gives the last block full attention, whatever the list says.
    if let Some(last) = are_sliding.last_mut() {
        *last = false;
    }
    checkpoint.set_flags(SLIDING_BLOCKS, &are_sliding);

    let global = global_heads(json, &are_sliding)?;
    let global_size = global.head_dim.unwrap_or(local_size);
    if global_size as usize > Heads::MAX_SIZE {
        return Err(Error::Config(format!("heads of {global_size} are above the limit of {}", Heads::MAX_SIZE)));
    }
    checkpoint.set_head_size("", global_size);
    checkpoint.set_head_size("_swa", local_size);
    checkpoint.set("rope.dimension_count_swa", local_size);
    RopeConfig::for_layers(json, "full_attention")?.store(checkpoint, global_size)?;
    let local_keys: i32 = json.require("num_key_value_heads")?;
    let global_keys = global.num_key_value_heads.unwrap_or(local_keys);
    let keys: Vec<_> =
        are_sliding.iter().map(|&is_sliding| if is_sliding { local_keys } else { global_keys }).collect();
    checkpoint.set("attention.head_count_kv", &keys[..]);

    checkpoint.copy(json, &[("attention.shared_kv_layers", "num_kv_shared_layers")])?;
    checkpoint.set("embedding_length_per_layer_input", json.get::<u32>("hidden_size_per_layer_input")?.unwrap_or(0));
    if json.is_set("use_double_wide_mlp") {
        let usual: i32 = json.require("intermediate_size")?;
        let mut widths = vec![usual; are_sliding.len().saturating_sub(json.require("num_kv_shared_layers")?)];
        widths.resize(are_sliding.len(), usual.saturating_mul(2));
        checkpoint.set("feed_forward_length", &widths[..]);
    }
    if json.is_set("enable_moe_block") {
        let sizes = [
            ("expert_count", "num_experts"),
            ("expert_used_count", "top_k_experts"),
            ("expert_feed_forward_length", "moe_intermediate_size"),
        ];
        checkpoint.copy(json, &sizes)?;
    }
    Ok(())
}

/// The first checkpoints have keys for these heads, and later ones list them for each block.
fn global_heads(json: &ConfigJson, are_sliding: &[bool]) -> Result<GlobalHeads, Error> {
    const KEY: &str = "per_layer_config";
    let Some(listed) = json.get::<BTreeMap<String, GlobalHeads>>(KEY)? else {
        let key_heads = json.get("num_global_key_value_heads")?.filter(|_| json.is_set("attention_k_eq_v"));
        return Ok(GlobalHeads { head_dim: json.get("global_head_dim")?, num_key_value_heads: key_heads });
    };
    // With more than ten blocks, their numbers have zeros in front.
    let numbered = listed.into_iter().map(|(number, heads)| Some((number.parse::<usize>().ok()?, heads)));
    let listed: BTreeMap<_, _> = numbered.collect::<Option<_>>().ok_or_else(|| json.unsupported(KEY))?;
    let of_block = |index: usize| listed.get(&index).copied().unwrap_or_default();
    let global = of_block(are_sliding.len().saturating_sub(1));
    for (index, &is_sliding) in are_sliding.iter().enumerate() {
        if of_block(index) != if is_sliding { GlobalHeads::default() } else { global } {
            return Err(json.unsupported(KEY));
        }
    }
    Ok(global)
}
