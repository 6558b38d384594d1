//! BART, Marian and M2M-100 (NLLB): the original transformer, with LayerNorm and biases throughout.
//!
//! BART learns its positions and norms its embeddings. Marian and M2M-100 compute sinusoids. M2M-100 norms each layer's
//! input and the stack's output, where the other two norm the sum after each layer.

use gguf::names::GENERATION_CONFIG;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::family::{Body, Family, Treatment, renamed};
use super::t5::decoder_start;
use crate::block::{Block, FeedForward, Mixer, Residual};
use crate::layers::{
    Activation, ClassifierForm, CrossAttention, Embedding, Head, Heads, Inputs, Linear, MlpTensors, Norm, Positions,
    SelfAttention, load_activation,
};
use crate::loader::Loader;
use crate::network::{Context, Encoder, Network};
use crate::stack::Stack;
use crate::{Error, Token};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bart,
    Marian,
    M2m100,
}

pub(super) const BART: Family = Family {
    architecture: "bart",
    model_types: &["bart"],
    defaults: r#"{"max_position_embeddings": 1024, "activation_function": "gelu", "decoder_start_token_id": 2,
        "pad_token_id": 1, "tie_word_embeddings": true}"#,
    body: Body::Both,
    rope_pairing: None,
    read_config,
    tensor_name,
    treatment: |_, _| Ok(Treatment::Plain),
    reorder: None,
    misadapted_by_llama_cpp: &[],
    build: |loader| build(loader, Kind::Bart),
};

pub(super) const MARIAN: Family = Family {
    architecture: "marian",
    model_types: &["marian"],
    defaults: r#"{"max_position_embeddings": 1024, "activation_function": "gelu", "decoder_start_token_id": 58100,
        "pad_token_id": 58100, "tie_word_embeddings": true}"#,
    build: |loader| build(loader, Kind::Marian),
    ..BART
};

pub(super) const M2M100: Family = Family {
    architecture: "m2m100",
    model_types: &["m2m_100"],
    defaults: r#"{"max_position_embeddings": 1024, "activation_function": "relu", "decoder_start_token_id": 2,
        "pad_token_id": 1, "tie_word_embeddings": true, "scale_embedding": true}"#,
    build: |loader| build(loader, Kind::M2m100),
    ..BART
};

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    if json.get("share_encoder_decoder_embeddings")? == Some(false) {
        return Err(json.unsupported("share_encoder_decoder_embeddings"));
    }
    let counts = [
        ("context_length", "max_position_embeddings"),
        ("embedding_length", "d_model"),
        ("block_count", "encoder_layers"),
        ("feed_forward_length", "encoder_ffn_dim"),
        ("head_count", "encoder_attention_heads"),
        ("decoder_block_count", "decoder_layers"),
        ("decoder_feed_forward_length", "decoder_ffn_dim"),
        ("decoder_head_count", "decoder_attention_heads"),
        ("decoder_start_token_id", "decoder_start_token_id"),
        ("padding_token_id", "pad_token_id"),
    ];
    checkpoint.copy(json, &counts)?;
    if json.is_set("scale_embedding") {
        checkpoint.set("embedding_scale", json.require::<f32>("d_model")?.sqrt());
    }
    checkpoint.copy_activation(json, "activation_function")
}

const OUTSIDE_STACKS: &[(&str, &str)] = &[
    ("shared", "token_embd"),
    ("lm_head", "output"),
    ("final_logits_bias", "output.bias"),
    ("classification_head.dense", "cls"),
    ("classification_head.out_proj", "cls.output"),
];

const IN_A_STACK: &[(&str, &str)] = &[
    ("embed_tokens", "token_embd"),
    ("embed_positions", "position_embd"),
    ("layernorm_embedding", "token_embd_norm"),
    ("layer_norm", "output_norm"),
    // Within a block.
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.out_proj", "attn_o"),
    ("self_attn_layer_norm", "attn_norm"),
    ("encoder_attn.q_proj", "cross_attn_q"),
    ("encoder_attn.k_proj", "cross_attn_k"),
    ("encoder_attn.v_proj", "cross_attn_v"),
    ("encoder_attn.out_proj", "cross_attn_o"),
    ("encoder_attn_layer_norm", "cross_attn_norm"),
    ("fc1", "ffn_up"),
    ("fc2", "ffn_down"),
    ("final_layer_norm", "ffn_norm"),
];

fn tensor_name(module: &str) -> Option<String> {
    let module = module.strip_prefix("model.").unwrap_or(module);
    let Some((stack @ ("encoder" | "decoder"), rest)) = module.split_once('.') else {
        return renamed(OUTSIDE_STACKS, module).map(String::from);
    };
    let Some(in_layers) = rest.strip_prefix("layers.") else {
        return Some(format!("{}.{}", &stack[..3], renamed(IN_A_STACK, rest)?));
    };
    let (block, part) = in_layers.split_once('.')?;
    Some(format!("{}.blk.{}.{}", &stack[..3], block.parse::<u32>().ok()?, renamed(IN_A_STACK, part)?))
}

fn build(loader: &mut Loader, kind: Kind) -> Result<Network, Error> {
    let (mut shared, head) = Embedding::load_with_head(loader, loader.size("embedding_length", None)?)?;
    shared.scale = loader.positive("embedding_scale", 1.0)?;
    let positions = loader.size("context_length", None)?;
    Ok(Network {
        encoder: Some(Encoder {
            stack: build_stack(loader, kind, false, &shared)?,
            decoder_start: decoder_start(loader, shared.vocabulary())?,
            forced_first: forced_first(loader)?,
        }),
        stack: build_stack(loader, kind, true, &shared)?,
        head: Some(Head::new(head)),
        classifier: ClassifierForm::OF_ENCODER_DECODERS,
        context: if kind == Kind::M2m100 { Context::Trained(positions) } else { Context::Limited(positions) },
        short_context: None,
        has_tied_embeddings: Embedding::is_tied(loader),
        overflows_f16: false,
    })
}

/// These models are trained with that token in place, and give nonsense without it.
fn forced_first(loader: &Loader) -> Result<Option<Token>, Error> {
    let stored = loader.file.metadata.get(GENERATION_CONFIG)?.unwrap_or("{}");
    let damaged = |error| Error::Config(format!("the generation_config in the file is damaged: {error}"));
    ConfigJson::new(&serde_json::from_str(stored).map_err(damaged)?).get("forced_bos_token_id")
}

fn build_stack(loader: &mut Loader, kind: Kind, is_decoder: bool, shared: &Embedding) -> Result<Stack, Error> {
    let [stack, key_prefix] = if is_decoder { ["dec", "decoder_"] } else { ["enc", ""] };
    let width = loader.size("embedding_length", None)?;
    let inner = loader.size(&format!("{key_prefix}feed_forward_length"), None)?;
    let head_count = loader.size(&format!("{key_prefix}head_count"), None)?;
    let heads = Heads { queries: head_count, keys: head_count, size: (width / head_count).max(1) };
    let activation = load_activation(loader, Activation::ExactGelu)?;

    let mut blocks = Vec::new();
    for index in 0..loader.size(&format!("{key_prefix}block_count"), None)? {
        let name = |part: &str| format!("{stack}.blk.{index}.{part}");
        let inputs = Inputs::separate(loader, &name("attn"), width, heads)?;
        let output = Linear::load(loader, &name("attn_o"), heads.queries * heads.size, width)?;
        let attention = SelfAttention::new(heads, inputs, output);
        let scale = attention.scale;
        let mlp = MlpTensors { prefix: name("ffn"), suffix: "", width, inner }.plain(loader, activation)?;
        let mut block = Block::new(
            normed(loader, kind, &name("attn_norm"), Mixer::Attention(attention))?,
            normed(loader, kind, &name("ffn_norm"), FeedForward::Dense(mlp))?,
        );
        if is_decoder {
            let layer = CrossAttention::load(loader, &name("cross_attn"), width, heads, scale)?;
            block.cross_attention = Some(normed(loader, kind, &name("cross_attn_norm"), layer)?);
        }
        blocks.push(block);
    }

    let mut built = Stack::new(shared.for_stack(loader, stack)?, blocks, None);
    let table_name = format!("{stack}.position_embd");
    let mut learned = |offset: usize| -> Result<Positions, Error> {
        let rows = loader.size("context_length", None)? + offset;
        Ok(Positions::Learned { table: Embedding::load(loader, &table_name, width, rows)?, offset })
    };
    match kind {
        Kind::Bart => {
            built.positions = Some(learned(2)?);
            built.embedding_norm = Some(layer_norm(loader, &format!("{stack}.token_embd_norm"))?);
        }
        // Some checkpoints hold the sinusoids, perhaps rounded, and transformers then takes those.
        Kind::Marian => match learned(0) {
            Err(Error::MissingTensor(_)) => built.positions = Some(Positions::sinusoids(width)),
            stored => built.positions = Some(stored?),
        },
        Kind::M2m100 => {
            let padding = loader.setting("padding_token_id")?.unwrap_or(1);
            built.positions = Some(Positions::fairseq_sinusoids(width, padding, is_decoder));
            built.final_norm = Some(layer_norm(loader, &format!("{stack}.output_norm"))?);
        }
    }
    Ok(built)
}

fn layer_norm(loader: &mut Loader, name: &str) -> Result<Norm, Error> {
    Norm::load_layer_norm(loader, name, loader.size("embedding_length", None)?, 1e-5)
}

fn normed<L>(loader: &mut Loader, kind: Kind, norm_name: &str, layer: L) -> Result<Residual<L>, Error> {
    let norm = layer_norm(loader, norm_name)?;
    Ok(match kind {
        Kind::M2m100 => Residual::pre_norm(norm, layer),
        Kind::Bart | Kind::Marian => Residual { norm_of_sum: Some(norm), ..Residual::new(layer) },
    })
}
