//! Qwen3.5 has a gated delta net in three blocks of four, and gated attention in the fourth. Its larger models have
//! experts, and a shared one beside them.
//!
//! Its RoPE has three axes for images. Text has one position on all three, which is plain RoPE.

use std::num::NonZeroUsize;

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder::{self, BlockLoader};
use super::decoder_config::{allow_only, blocks_of_kind, read_experts, read_sizes, tensor_name};
use super::family::{Body, Family, Settings, Side, Treatment};
use super::rope_config::RopeConfig;
use crate::Error;
use crate::block::{Block, FeedForward, Mixer, Residual};
use crate::layers::{Activation, DeltaNet, Inputs, MlpTensors, SelfAttention, SharedExpert};
use crate::loader::Loader;
use crate::network::Network;

pub(super) const QWEN35: Family = Family {
    architecture: "qwen35",
    model_types: &["qwen3_5_text"],
    defaults: r#"{"max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "intermediate_size": 12288}"#,
    body: Body::Decoder,
    rope_pairing: Some(Pairing::Halves),
    read_config,
    tensor_name: |module| tensor_name(module, NAMES),
    treatment,
    reorder: Some(tile_value_heads),
    misadapted_by_llama_cpp: &[],
    build,
};

pub(super) const QWEN35_MOE: Family = Family {
    architecture: "qwen35moe",
    model_types: &["qwen3_5_moe_text"],
    read_config: |json, checkpoint| {
        read_config(json, checkpoint)?;
        read_experts(json, checkpoint, "num_experts")?;
        let widths = [
            ("expert_feed_forward_length", "moe_intermediate_size"),
            ("expert_shared_feed_forward_length", "shared_expert_intermediate_size"),
        ];
        checkpoint.copy(json, &widths)
    },
    ..QWEN35
};

const NAMES: &[(&str, &str)] = &[
    ("post_attention_layernorm", "post_attention_norm"),
    ("linear_attn.in_proj_qkv", "attn_qkv"),
    ("linear_attn.in_proj_z", "attn_gate"),
    ("linear_attn.in_proj_a", "ssm_alpha"),
    ("linear_attn.in_proj_b", "ssm_beta"),
    ("linear_attn.conv1d", "ssm_conv1d"),
    ("linear_attn.dt_bias", "ssm_dt.bias"),
    ("linear_attn.A_log", "ssm_a"),
    ("linear_attn.norm", "ssm_norm"),
    ("linear_attn.out_proj", "ssm_out"),
    ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
    ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
    ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
    ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
];

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    allow_only(json, "hidden_act", &["silu", "swish"])?;
    let head_size = read_sizes(json, checkpoint)?;
    let rope = RopeConfig { may_be_partial: true, ..RopeConfig::new(json)? };
    rope.store(checkpoint, head_size)?;
    let mut axes: Vec<i32> = rope.section.get("mrope_section")?.unwrap_or(vec![11, 11, 10]);
    axes.resize(4, 0);
    checkpoint.set("rope.dimension_sections", &axes[..]);

    let sizes = [
        ("ssm.conv_kernel", "linear_conv_kernel_dim"),
        ("ssm.group_count", "linear_num_key_heads"),
        ("ssm.state_size", "linear_key_head_dim"),
        ("ssm.time_step_rank", "linear_num_value_heads"),
        ("full_attention_interval", "full_attention_interval"),
    ];
    checkpoint.copy(json, &sizes)?;
    let value_heads: u32 = json.require("linear_num_value_heads")?;
    checkpoint.set("ssm.inner_size", value_heads.saturating_mul(json.require("linear_value_head_dim")?));
    let interval: NonZeroUsize = json.require("full_attention_interval")?;
    let are_recurrent = blocks_of_kind(json, "linear_attention", |index| (index + 1) % interval != 0)?;
    checkpoint.set_flags("attention.recurrent_layers", &are_recurrent);
    Ok(())
}

fn treatment(_: &Settings, name: &str) -> Result<Treatment, Error> {
    Ok(match name {
        _ if name.ends_with(".ssm_a") => Treatment::NegatedExp,
        _ if name.ends_with("_norm.weight") && !name.ends_with("ssm_norm.weight") => Treatment::PlusOne,
        _ => Treatment::Plain,
    })
}

/// transformers keeps the value heads of one key head together. In GGUF, the value heads take turns at the key heads.
fn tile_value_heads(settings: &Settings, name: &str, side: Side, count: usize) -> Result<Option<Vec<usize>>, Error> {
    let key_heads = settings.count("ssm.group_count")?;
    let value_heads = settings.count("ssm.time_step_rank")?;
    // The values come last, after any queries and keys.
    let values = match (name.rsplit('.').next().unwrap_or_default(), side) {
        ("attn_qkv" | "ssm_conv1d" | "attn_gate", Side::Outputs) | ("ssm_out", Side::Inputs) => {
            settings.count("ssm.inner_size")?
        }
        ("ssm_alpha" | "ssm_beta" | "ssm_dt" | "ssm_a", Side::Outputs) => value_heads,
        _ => return Ok(None),
    };
    if !(1..=count).contains(&values) || !values.is_multiple_of(value_heads) || !value_heads.is_multiple_of(key_heads) {
        return Err(Error::Config(format!("does not fit {key_heads} key heads and {value_heads} value heads")));
    }
    let size = values / value_heads;
    let first = count - values;
    let original = |head: usize| head % key_heads * (value_heads / key_heads) + head / key_heads;
    let tiled = (0..values).map(|index| first + original(index / size) * size + index % size);
    Ok(Some((0..first).chain(tiled).collect()))
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let rope = decoder::rope(loader, Pairing::Halves)?;
    let interval = loader.size("full_attention_interval", Some(4))?;
    let epsilon = decoder::epsilon(loader)?;
    decoder::build(loader, |block| {
        let mixer = if block.flag("attention.recurrent_layers")?.unwrap_or((block.index + 1) % interval != 0) {
            Mixer::DeltaNet(DeltaNet::load(block.loader, &block.name(""), block.width, epsilon)?)
        } else {
            let attention = SelfAttention { rope: Some(rope.clone()), ..block.attention_from(Inputs::gated)? };
            Mixer::Attention(block.with_head_norms(attention)?)
        };
        let mixer = Residual::pre_norm(block.norm("attn_norm")?, mixer);
        Ok(Block::new(mixer, Residual::pre_norm(block.norm("post_attention_norm")?, feed_forward(block)?)))
    })
}

fn feed_forward(block: &mut BlockLoader) -> Result<FeedForward, Error> {
    let mut feed_forward = block.feed_forward()?;
    if let FeedForward::Experts(experts) = &mut feed_forward {
        let inner = block.loader.size("expert_shared_feed_forward_length", None)?;
        let tensors = MlpTensors { prefix: block.name("ffn"), suffix: "_shexp", width: block.width, inner };
        let layer = tensors.gated(block.loader, Activation::Silu)?;
        experts.shared = Some(SharedExpert { layer, gate: Some(block.linear("ffn_gate_inp_shexp", block.width, 1)?) });
    }
    Ok(feed_forward)
}
