//! What the checkpoints of most decoders share: the keys of their config.json, and the names of their tensors.

use std::num::NonZeroU32;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::family::renamed;
use crate::Error;
use crate::layers::Heads;

/// More than any model has. A list with an entry for each block is made before the tensors vouch for their number.
const MAX_BLOCKS: usize = 1 << 12;

/// Stores the sizes and the norms' epsilon, and gives the size of a head.
pub(super) fn read_sizes(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<u32, Error> {
    let width: u32 = json.require("hidden_size")?;
    let heads: NonZeroU32 = json.require("num_attention_heads")?;
    let head_size = json.get("head_dim")?.unwrap_or(width / heads);
    if head_size as usize > Heads::MAX_SIZE {
        return Err(json.unsupported("head_dim"));
    }
    let counts = [
        ("vocab_size", "vocab_size"),
        ("context_length", "max_position_embeddings"),
        ("embedding_length", "hidden_size"),
        ("feed_forward_length", "intermediate_size"),
        ("block_count", "num_hidden_layers"),
        ("attention.head_count", "num_attention_heads"),
    ];
    checkpoint.copy(json, &counts)?;
    checkpoint.set("attention.head_count_kv", json.get("num_key_value_heads")?.unwrap_or(heads.get()));
    checkpoint.set_head_size("", head_size);
    checkpoint.set("attention.layer_norm_rms_epsilon", json.get::<f32>("rms_norm_eps")?.unwrap_or(1e-6));
    Ok(head_size)
}

/// Refuses a value of `key` that is not one of `names`.
pub(super) fn allow_only(json: &ConfigJson, key: &str, names: &[&str]) -> Result<(), Error> {
    match json.get::<&str>(key)? {
        Some(name) if !names.contains(&name) => Err(json.unsupported(key)),
        _ => Ok(()),
    }
}

/// Refuses a configuration in which any of `keys` is set.
pub(super) fn refuse_set(json: &ConfigJson, keys: &[&str]) -> Result<(), Error> {
    keys.iter().find(|key| json.is_set(key)).map_or(Ok(()), |key| Err(json.unsupported(key)))
}

pub(super) fn block_count(json: &ConfigJson) -> Result<usize, Error> {
    let count = json.require("num_hidden_layers")?;
    if count > MAX_BLOCKS { Err(json.unsupported("num_hidden_layers")) } else { Ok(count) }
}

/// For each block, whether `layer_types` gives it this `kind` and not full attention. Without that key, `usual` says.
pub(super) fn blocks_of_kind(json: &ConfigJson, kind: &str, usual: impl Fn(usize) -> bool) -> Result<Vec<bool>, Error> {
    let count = block_count(json)?;
    let Some(kinds) = json.get::<Vec<&str>>("layer_types")? else { return Ok((0..count).map(usual).collect()) };
    if kinds.len() != count || kinds.iter().any(|given| ![kind, "full_attention"].contains(given)) {
        return Err(json.unsupported("layer_types"));
    }
    Ok(kinds.into_iter().map(|given| given == kind).collect())
}

/// Stores the number of experts, which `count_key` gives, and how many a token takes.
pub(super) fn read_experts(json: &ConfigJson, checkpoint: &mut Checkpoint, count_key: &str) -> Result<(), Error> {
    // transformers takes either spelling.
    let given = ["num_experts", "num_local_experts"].into_iter().find(|key| *key != count_key && json.is_set(key));
    checkpoint.copy(json, &[("expert_count", given.unwrap_or(count_key)), ("expert_used_count", "num_experts_per_tok")])
}

type Names<'a> = &'a [(&'a str, &'static str)];

const USUAL_NAMES: Names = &[
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("score", "cls.output"),
    // Within a block.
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
    ("mlp.gate", "ffn_gate_inp"),
    ("mlp.experts.*.gate_proj", "ffn_gate_exps"),
    ("mlp.experts.*.up_proj", "ffn_up_exps"),
    ("mlp.experts.*.down_proj", "ffn_down_exps"),
    ("mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight"),
    ("mlp.experts.down_proj", "ffn_down_exps.weight"),
];

/// The GGUF name of `module`, by the family's `own` names or else by Llama's.
pub(super) fn tensor_name(module: &str, own: Names) -> Option<String> {
    let find = |part| renamed(own, part).or(renamed(USUAL_NAMES, part));
    let Some(in_layers) = module.strip_prefix("model.layers.") else { return find(module).map(String::from) };
    let (block, part) = in_layers.split_once('.')?;
    Some(format!("blk.{}.{}", block.parse::<u32>().ok()?, find(part)?))
}
