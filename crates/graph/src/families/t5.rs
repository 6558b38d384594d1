//! T5: the original, the gated-GELU line (v1.1, Flan, mT5), and UMT5 with a position bias in every block.

use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::family::{Body, Family, Treatment, renamed};
use crate::block::{Block, FeedForward, Mixer, Residual};
use crate::layers::{
    ACTIVATION_KEY, Activation, ClassifierForm, CrossAttention, Embedding, Head, Heads, Inputs, Linear, Mlp,
    MlpTensors, Norm, SelfAttention, load_activation, load_position_bias, stored_activation,
};
use crate::loader::Loader;
use crate::network::{Context, Encoder, Network};
use crate::stack::Stack;
use crate::{Error, Token};

pub(super) const T5: Family = Family {
    architecture: "t5",
    model_types: &["t5", "mt5", "umt5"],
    defaults: r#"{"n_positions": 512, "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128}"#,
    body: Body::Both,
    rope_pairing: None,
    read_config,
    tensor_name,
    treatment: |_, name| Ok(if name.ends_with("ffn_down.weight") { Treatment::WideInputs } else { Treatment::Plain }),
    reorder: None,
    misadapted_by_llama_cpp: &[],
    build,
};

pub(super) const T5_ENCODER: Family = Family {
    architecture: "t5encoder",
    body: Body::Encoder,
    build: |loader| {
        let (shared, _) = Embedding::load_with_head(loader, loader.size("embedding_length", None)?)?;
        let stack = build_stack(loader, "enc", loader.size("block_count", None)?, &shared)?;
        let network = Network::of_encoder(stack, Context::Unlimited, ClassifierForm::OF_ENCODER_DECODERS);
        Ok(Network { overflows_f16: true, ..network })
    },
    ..T5
};

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    read_activation(json, checkpoint)?;
    let counts = [
        ("context_length", "n_positions"),
        ("embedding_length", "d_model"),
        ("feed_forward_length", "d_ff"),
        ("block_count", "num_layers"),
        ("decoder_block_count", if json.is_set("num_decoder_layers") { "num_decoder_layers" } else { "num_layers" }),
        ("attention.head_count", "num_heads"),
        ("attention.relative_buckets_count", "relative_attention_num_buckets"),
        ("attention.relative_max_distance", "relative_attention_max_distance"),
    ];
    checkpoint.copy(json, &counts)?;
    checkpoint.set_head_size("", json.require("d_kv")?);
    checkpoint.set("decoder_start_token_id", json.get::<u32>("decoder_start_token_id")?.unwrap_or(0));
    for key in ["attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon"] {
        checkpoint.set(key, json.get::<f32>("layer_norm_epsilon")?.unwrap_or(1e-6));
    }
    // transformers 5 calls every mT5 tied, and never scales its output.
    let is_mt5 = json.get("model_type")? == Some("mt5");
    let is_new_mt5 = is_mt5 && json.is_from_transformers_5();
    checkpoint.is_tied = json.get("tie_word_embeddings")?.unwrap_or(!is_mt5 || is_new_mt5);
    let is_scaled = !is_new_mt5 && json.get("scale_decoder_outputs")?.unwrap_or(checkpoint.is_tied);
    checkpoint.set("scale_decoder_outputs", is_scaled);
    Ok(())
}

/// GGUF implies GELU where the feed-forward layers have a gate, and ReLU elsewhere.
fn read_activation(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    let usual = if json.get("model_type")? == Some("t5") { "relu" } else { "gated-gelu" };
    let projection = json.get("feed_forward_proj")?.unwrap_or(usual);
    let is_gated = projection.starts_with("gated-");
    let (key, name) = match json.get("dense_act_fn")? {
        Some(name) => ("dense_act_fn", name),
        None if projection == "gated-gelu" => ("feed_forward_proj", "gelu_new"),
        None => ("feed_forward_proj", projection.trim_start_matches("gated-")),
    };
    let activation = stored_activation(name).ok_or_else(|| json.unsupported(key))?;
    if activation != if is_gated { "gelu" } else { "relu" } {
        checkpoint.set(ACTIVATION_KEY, activation);
    }
    Ok(())
}

const OUTSIDE_BLOCKS: &[(&str, &str)] = &[
    ("shared", "token_embd"),
    ("encoder.embed_tokens", "enc.token_embd"),
    ("decoder.embed_tokens", "dec.token_embd"),
    ("encoder.final_layer_norm", "enc.output_norm"),
    ("decoder.final_layer_norm", "dec.output_norm"),
    ("lm_head", "output"),
    ("classification_head.dense", "cls"),
    ("classification_head.out_proj", "cls.output"),
    ("classifier", "cls.output"),
];

fn tensor_name(module: &str) -> Option<String> {
    let module = module.strip_prefix("transformer.").unwrap_or(module);
    if let Some(name) = renamed(OUTSIDE_BLOCKS, module) {
        return Some(name.into());
    }
    let parts: Vec<_> = module.split('.').collect();
    let [stack @ ("encoder" | "decoder"), "block", block, "layer", layer, rest @ ..] = &parts[..] else { return None };
    let kind = match (*layer, *stack) {
        ("0", _) => "attn",
        ("1", "decoder") => "cross_attn",
        _ => "ffn",
    };
    let part = match rest {
        ["layer_norm"] => "norm",
        ["SelfAttention" | "EncDecAttention", part @ ("q" | "k" | "v" | "o")] => part,
        ["SelfAttention" | "EncDecAttention", "relative_attention_bias"] => "rel_b",
        ["DenseReluDense", "wi_0"] => "gate",
        ["DenseReluDense", "wi" | "wi_1"] => "up",
        ["DenseReluDense", "wo"] => "down",
        _ => return None,
    };
    Some(format!("{}.blk.{}.{kind}_{part}", &stack[..3], block.parse::<u32>().ok()?))
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let width = loader.size("embedding_length", None)?;
    let (shared, head) = Embedding::load_with_head(loader, width)?;
    let depth = loader.size("block_count", None)?;
    let encoder = build_stack(loader, "enc", depth, &shared)?;
    let mut decoder = build_stack(loader, "dec", loader.size("decoder_block_count", Some(depth))?, &shared)?;

    let is_tied = Embedding::is_tied(loader);
    let mut classifier = ClassifierForm::OF_ENCODER_DECODERS;
    if loader.flag_or_inferred("scale_decoder_outputs", is_tied)? {
        classifier.input_scale = (width as f32).sqrt();
        decoder.final_norm = decoder.final_norm.map(|norm| norm.divided_by(classifier.input_scale));
    }
    let decoder_start = decoder_start(loader, shared.vocabulary())?;
    Ok(Network {
        encoder: Some(Encoder { stack: encoder, decoder_start, forced_first: None }),
        stack: decoder,
        head: Some(Head::new(head)),
        classifier,
        context: Context::Unlimited,
        short_context: None,
        has_tied_embeddings: is_tied,
        overflows_f16: true,
    })
}

fn build_stack(loader: &mut Loader, stack: &str, depth: usize, shared: &Embedding) -> Result<Stack, Error> {
    let is_encoder = stack == "enc";
    let width = loader.size("embedding_length", None)?;
    let heads = Heads::load(loader, width, 0, "")?;
    let epsilon = loader.positive("attention.layer_norm_rms_epsilon", 1e-6)?;

    let mut blocks = Vec::new();
    let mut first_bias = None;
    for index in 0..depth {
        let name = |part: &str| format!("{stack}.blk.{index}.{part}");
        let bias_name = name("attn_rel_b.weight");
        let own_bias = load_position_bias(loader, &bias_name, heads.queries, is_encoder)?.map(Arc::new);
        let position_bias = own_bias.or(first_bias.clone()).ok_or(Error::MissingTensor(bias_name))?;
        first_bias.get_or_insert_with(|| position_bias.clone());
        let inputs = Inputs::separate(loader, &name("attn"), width, heads)?;
        let output = Linear::load(loader, &name("attn_o"), heads.queries * heads.size, width)?;
        let attention = SelfAttention {
            position_bias: Some(position_bias),
            scale: 1.0,
            ..SelfAttention::new(heads, inputs, output)
        };
        let mlp = FeedForward::Dense(feed_forward(loader, name("ffn"), width)?);
        let mut block = Block::new(
            Residual::pre_norm(Norm::load(loader, &name("attn_norm"), width, epsilon)?, Mixer::Attention(attention)),
            Residual::pre_norm(Norm::load(loader, &name("ffn_norm"), width, epsilon)?, mlp),
        );
        if !is_encoder {
            // Some checkpoints carry this table, and transformers ignores it too.
            loader.find(&name("cross_attn_rel_b.weight"));
            let norm = Norm::load(loader, &name("cross_attn_norm"), width, epsilon)?;
            let layer = CrossAttention::load(loader, &name("cross_attn"), width, heads, 1.0)?;
            block.cross_attention = Some(Residual::pre_norm(norm, layer));
        }
        blocks.push(block);
    }
    let final_norm = Norm::load(loader, &format!("{stack}.output_norm"), width, epsilon)?;
    Ok(Stack::new(shared.for_stack(loader, stack)?, blocks, Some(final_norm)))
}

fn feed_forward(loader: &mut Loader, prefix: String, width: usize) -> Result<Mlp, Error> {
    let tensors = MlpTensors { prefix, suffix: "", width, inner: loader.size("feed_forward_length", None)? };
    if loader.find("enc.blk.0.ffn_gate.weight").is_some() {
        tensors.gated(loader, load_activation(loader, Activation::Gelu)?)
    } else {
        tensors.plain(loader, load_activation(loader, Activation::Relu)?)
    }
}

pub(super) fn decoder_start(loader: &Loader, vocabulary: usize) -> Result<Token, Error> {
    const KEY: &str = "decoder_start_token_id";
    match loader.setting::<Token>(KEY)?.or(loader.file.metadata.get("tokenizer.ggml.bos_token_id")?) {
        Some(token) if (token as usize) < vocabulary => Ok(token),
        _ => Err(loader.bad_setting(KEY, "is missing or outside the vocabulary".into())),
    }
}
