//! ModernBERT has RoPE, a gated feed-forward layer, a norm before each layer, and a window in two blocks of three.

use std::num::NonZeroUsize;
use std::sync::Arc;

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder::{self, BlockLoader};
use super::decoder_config::{allow_only, blocks_of_kind, refuse_set};
use super::encoder::{self, ENCODER, Names, head_nonlinearity, tensor_name};
use super::family::Family;
use super::gemma3::SLIDING_BLOCKS;
use crate::Error;
use crate::block::{Block, FeedForward, Mixer, Residual};
use crate::layers::{
    ClassifierForm, Heads, Inputs, Norm, Place, Rope, SelfAttention, activation_named, stored_activation,
};
use crate::loader::{ByBlock, Loader};
use crate::network::{Context, Network};
use crate::stack::Stack;

pub(super) const MODERNBERT: Family = Family {
    architecture: "modern-bert",
    model_types: &["modernbert"],
    defaults: r#"{"max_position_embeddings": 8192, "norm_eps": 1e-5, "hidden_activation": "gelu", "local_attention": 128,
        "global_attn_every_n_layers": 3, "global_rope_theta": 160000, "local_rope_theta": 10000,
        "classifier_pooling": "cls", "classifier_activation": "gelu"}"#,
    rope_pairing: Some(Pairing::Halves),
    read_config,
    tensor_name: |module| tensor_name(module, NAMES),
    reorder: None,
    build,
    ..ENCODER
};

const NAMES: Names = &[
    ("embeddings.tok_embeddings", "token_embd"),
    ("embeddings.norm", "token_embd_norm"),
    ("final_norm", "output_norm"),
    ("head.dense", "cls"),
    ("head.norm", "cls.norm"),
    // Within a block.
    ("attn_norm", "attn_norm"),
    ("attn.Wqkv", "attn_qkv"),
    ("attn.Wo", "attn_output"),
    ("mlp_norm", "ffn_norm"),
    ("mlp.Wi", "ffn_up"),
    ("mlp.Wo", "ffn_down"),
];

/// Its values are llama.cpp's numbers for the mean and for the first token.
const CLASSIFIER_POOLING: &str = "classifier.pooling_type";

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    refuse_set(json, &["rope_scaling", "is_causal"])?;
    allow_only(json, "classifier_pooling", &["cls", "mean"])?;
    let counts = [
        ("context_length", "max_position_embeddings"),
        ("embedding_length", "hidden_size"),
        ("feed_forward_length", "intermediate_size"),
        ("block_count", "num_hidden_layers"),
        ("attention.head_count", "num_attention_heads"),
        ("attention.sliding_window", "local_attention"),
    ];
    checkpoint.copy(json, &counts)?;
    checkpoint.set("attention.causal", false);
    checkpoint.set("attention.layer_norm_epsilon", json.require::<f32>("norm_eps")?);
    let period: NonZeroUsize = json.require("global_attn_every_n_layers")?;
    checkpoint.set_flags(SLIDING_BLOCKS, &blocks_of_kind(json, "sliding_attention", |index| index % period != 0)?);
    let global: f32 = json.require("global_rope_theta")?;
    let bases = [
        ("rope.freq_base", "full_attention", global),
        ("rope.freq_base_swa", "sliding_attention", json.get("local_rope_theta")?.unwrap_or(global)),
    ];
    for (key, kind, older) in bases {
        let own = json.section("rope_parameters")?.section(kind)?;
        allow_only(&own, "rope_type", &["default"])?;
        checkpoint.set(key, own.get("rope_theta")?.unwrap_or(older));
    }
    checkpoint.set("hidden_activation", json.require::<&str>("hidden_activation")?);
    checkpoint.set("classifier.activation", json.require::<&str>("classifier_activation")?);
    checkpoint.set(CLASSIFIER_POOLING, if json.require::<&str>("classifier_pooling")? == "mean" { 1u32 } else { 2 });
    Ok(())
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let width = loader.size("embedding_length", None)?;
    let epsilon = loader.positive("attention.layer_norm_epsilon", 1e-5)?;
    let name = loader.setting("hidden_activation")?.unwrap_or("gelu");
    let activation = stored_activation(name).and_then(activation_named);
    let activation =
        activation.ok_or_else(|| loader.bad_setting("hidden_activation", format!("{name:?} is not supported")))?;
    let head_size = Heads::load(loader, width, 0, "")?.size;
    let rope =
        |key, usual| Ok::<_, Error>(Arc::new(Rope::plain(head_size, Pairing::Halves, loader.positive(key, usual)?)));
    let [global_rope, local_rope] = [rope("rope.freq_base", 160_000.0)?, rope("rope.freq_base_swa", 10_000.0)?];

    let mut blocks = Vec::new();
    for index in 0..loader.size("block_count", None)? {
        let block = &mut BlockLoader { loader, index, width };
        let is_sliding = match block.loader.setting(SLIDING_BLOCKS)?.unwrap_or(ByBlock::All(3)) {
            ByBlock::All(period) => !index.is_multiple_of(period),
            ByBlock::Each(_) => block.flag(SLIDING_BLOCKS)? == Some(true),
        };
        let attention = SelfAttention {
            rope: Some(if is_sliding { &local_rope } else { &global_rope }.clone()),
            window: decoder::window(block.loader)?.filter(|_| is_sliding).map(|size| size / 2 + 1),
            ..block.attention_from(Inputs::fused)?
        };
        let mlp = FeedForward::Dense(block.mlp_tensors()?.fused(block.loader, activation)?);
        let mut norm = |part| Norm::load_centring(block.loader, &block.name(part), width, epsilon);
        // The embeddings have just been normed.
        let norm_before = (index > 0).then(|| norm("attn_norm")).transpose()?;
        let mixer = Residual { norm_before, ..Residual::new(Mixer::Attention(attention)) };
        blocks.push(Block::new(mixer, Residual::pre_norm(norm("ffn_norm")?, mlp)));
    }
    let final_norm = Norm::load_centring(loader, "output_norm", width, epsilon)?;
    let mut stack = Stack::new(encoder::table(loader, "token_embd")?, blocks, Some(final_norm));
    stack.embedding_norm = Some(Norm::load_centring(loader, "token_embd_norm", width, epsilon)?);
    let classifier = ClassifierForm {
        place: if loader.setting(CLASSIFIER_POOLING)? == Some(2u32) { Place::First } else { Place::All },
        hidden: Some(head_nonlinearity(loader)?),
        epsilon: Some(epsilon),
        input_scale: 1.0,
    };
    Ok(Network::of_encoder(stack, Context::Trained(loader.size("context_length", None)?), classifier))
}
