//! Granite is Llama with a factor on the embeddings, the attention scores, each layer's output and the logits.

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::{read_experts, tensor_name};
use super::family::Family;
use super::{decoder, llama};
use crate::Error;
use crate::loader::Loader;
use crate::network::Network;

pub(super) const GRANITE: Family = Family {
    architecture: "granite",
    model_types: &["granite"],
    read_config,
    tensor_name: |module| tensor_name(module, NAMES),
    build,
    ..llama::LLAMA
};

/// transformers has one class for all of Granite 4. Its models without Mamba layers and experts are plain Granite.
pub(super) const GRANITE4: Family = Family {
    model_types: &["granitemoehybrid"],
    defaults: r#"{"max_position_embeddings": 2048, "num_local_experts": 8, "shared_intermediate_size": 1024}"#,
    read_config: read_granite4_config,
    ..GRANITE
};

pub(super) const GRANITE_MOE: Family = Family {
    architecture: "granitemoe",
    model_types: &["granitemoe"],
    defaults: r#"{"max_position_embeddings": 2048, "num_local_experts": 8, "num_experts_per_tok": 2}"#,
    read_config: |json, checkpoint| {
        read_config(json, checkpoint)?;
        read_experts(json, checkpoint, "num_local_experts")
    },
    ..GRANITE
};

/// Checkpoints have the first three names for the experts, and adapters from transformers 5 the next three.
const NAMES: &[(&str, &str)] = &[
    ("block_sparse_moe.router.layer", "ffn_gate_inp"),
    ("block_sparse_moe.input_linear", "ffn_gate_up_exps"),
    ("block_sparse_moe.output_linear", "ffn_down_exps"),
    ("block_sparse_moe.router", "ffn_gate_inp"),
    ("block_sparse_moe.experts.gate_up_proj", "ffn_gate_up_exps.weight"),
    ("block_sparse_moe.experts.down_proj", "ffn_down_exps.weight"),
    ("shared_mlp.input_linear", "ffn_gate_up"),
    ("shared_mlp.output_linear", "ffn_down"),
];

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    llama::read_config(json, checkpoint)?;
    let factors = [
        ("embedding_scale", "embedding_multiplier"),
        ("attention.scale", "attention_multiplier"),
        ("residual_scale", "residual_multiplier"),
        ("logit_scale", "logits_scaling"),
    ];
    for (ours, theirs) in factors {
        checkpoint.set(ours, json.get::<f32>(theirs)?.unwrap_or(1.0));
    }
    Ok(())
}

fn read_granite4_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    let layer_types = json.get::<Vec<&str>>("layer_types")?.unwrap_or(vec!["mamba"]);
    if layer_types.iter().any(|kind| ["mamba", "linear_attention"].contains(kind)) {
        return Err(Error::Config("this Granite has Mamba layers, which are not supported".into()));
    }
    if json.get::<u32>("num_local_experts")?.is_some_and(|experts| experts > 0) {
        return Err(json.unsupported("num_local_experts"));
    }
    if json.get("position_embedding_type")? != Some("rope") {
        return Err(json.unsupported("position_embedding_type"));
    }
    read_config(json, checkpoint)?;
    checkpoint.copy(json, &[("feed_forward_length", "shared_intermediate_size")])
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    if loader.setting("rope.scaling.finetuned")? == Some(false) {
        return Err(loader.bad_setting("rope.scaling.finetuned", "turns RoPE off, which is not supported".into()));
    }
    let rope = decoder::rope(loader, Pairing::Adjacent)?;
    let residual_scale = loader.positive("residual_scale", 1.0)?;
    let mut network = decoder::build(loader, |block| {
        let mut attention = block.attention(&rope)?;
        attention.scale = block.loader.positive("attention.scale", attention.scale)?;
        let mut block = block.usual(attention)?;
        block.mixer.scale = residual_scale;
        block.feed_forward.scale = residual_scale;
        Ok(block)
    })?;
    network.stack.embedding.scale = loader.positive("embedding_scale", 1.0)?;
    if let Some(head) = &mut network.head {
        head.divisor = loader.positive("logit_scale", 1.0)?;
    }
    Ok(network)
}
