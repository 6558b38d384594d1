//! GPT-2: learned positions, LayerNorm, and a feed-forward layer with no gate.

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::refuse_set;
use super::family::{Family, Settings, Treatment, renamed};
use super::{decoder, llama};
use crate::Error;
use crate::block::{Block, FeedForward, Mixer, Residual};
use crate::layers::{Activation, Embedding, Inputs, Norm, Positions, load_activation};
use crate::loader::Loader;
use crate::network::{Context, Network};

pub(super) const GPT2: Family = Family {
    architecture: "gpt2",
    model_types: &["gpt2"],
    defaults: r#"{"n_positions": 1024, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": true}"#,
    rope_pairing: None,
    read_config,
    tensor_name,
    treatment,
    build,
    ..llama::LLAMA
};

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    refuse_set(json, &["add_cross_attention", "scale_attn_by_inverse_layer_idx"])?;
    if json.get("scale_attn_weights")? == Some(false) {
        return Err(json.unsupported("scale_attn_weights"));
    }
    let counts = [
        ("context_length", "n_positions"),
        ("embedding_length", "n_embd"),
        ("block_count", "n_layer"),
        ("attention.head_count", "n_head"),
    ];
    checkpoint.copy(json, &counts)?;
    let usual_inner = json.require::<u32>("n_embd")?.saturating_mul(4);
    checkpoint.set("feed_forward_length", json.get("n_inner")?.unwrap_or(usual_inner));
    checkpoint.set("attention.layer_norm_epsilon", json.require::<f32>("layer_norm_epsilon")?);
    checkpoint.copy_activation(json, "activation_function")
}

const NAMES: &[(&str, &str)] = &[
    ("wte", "token_embd"),
    ("wpe", "position_embd"),
    ("ln_f", "output_norm"),
    ("lm_head", "output"),
    ("score", "cls.output"),
    ("classifier", "cls.output"),
    // Within a block.
    ("ln_1", "attn_norm"),
    ("attn.c_attn", "attn_qkv"),
    ("attn.c_proj", "attn_output"),
    ("ln_2", "ffn_norm"),
    ("mlp.c_fc", "ffn_up"),
    ("mlp.c_proj", "ffn_down"),
];

fn tensor_name(module: &str) -> Option<String> {
    // The first checkpoints were saved without the head, and so without this prefix.
    let module = module.strip_prefix("transformer.").unwrap_or(module);
    let Some(in_blocks) = module.strip_prefix("h.") else { return renamed(NAMES, module).map(String::from) };
    let (block, part) = in_blocks.split_once('.')?;
    Some(format!("blk.{}.{}", block.parse::<u32>().ok()?, renamed(NAMES, part)?))
}

/// The blocks' matrices are `Conv1D` modules.
fn treatment(_: &Settings, name: &str) -> Result<Treatment, Error> {
    let is_matrix = name.starts_with("blk.") && name.ends_with(".weight") && !name.contains("_norm");
    Ok(if is_matrix { Treatment::Transposed } else { Treatment::Plain })
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let width = loader.size("embedding_length", None)?;
    let epsilon = loader.positive("attention.layer_norm_epsilon", 1e-5)?;
    let activation = load_activation(loader, Activation::Gelu)?;
    let final_norm = Norm::load_layer_norm(loader, "output_norm", width, epsilon)?;
    let mut network = decoder::build_with_norm(loader, final_norm, |block| {
        let attention = Mixer::Attention(block.attention_from(Inputs::fused)?);
        let feed_forward = FeedForward::Dense(block.mlp_tensors()?.plain(block.loader, activation)?);
        let mut norm = |part| Norm::load_layer_norm(block.loader, &block.name(part), width, epsilon);
        let attention = Residual::pre_norm(norm("attn_norm")?, attention);
        Ok(Block::new(attention, Residual::pre_norm(norm("ffn_norm")?, feed_forward)))
    })?;
    let positions = loader.size("context_length", None)?;
    let table = Embedding::load(loader, "position_embd", width, positions)?;
    network.stack.positions = Some(Positions::Learned { table, offset: 0 });
    network.context = Context::Limited(positions);
    Ok(network)
}
