//! What BERT and its descendants share: learned positions, and a LayerNorm after each layer.

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::{allow_only, refuse_set};
use super::family::{Body, Family, Settings, Side, Treatment, renamed};
use crate::block::{Block, FeedForward, Mixer, Residual};
use crate::head_config::Nonlinearity;
use crate::layers::{
    Activation, ClassifierForm, Embedding, Heads, Inputs, Linear, MlpTensors, Norm, Place, Positions, SelfAttention,
    load_activation,
};
use crate::loader::Loader;
use crate::network::{Context, Network};
use crate::stack::Stack;
use crate::{Error, Token};

/// The name of a module that no head of ours reads, such as the one that predicts masked tokens.
pub(super) const UNUSED: &str = "unused";
/// How many rows RoBERTa's table of positions has before the first position. GGUF has them at its end.
const POSITION_OFFSET: &str = "position_offset";

pub(super) type Names<'a> = &'a [(&'a str, &'static str)];

/// Each of these families changes some of this.
pub(super) const ENCODER: Family = Family {
    architecture: "bert",
    model_types: &[],
    defaults: r#"{"max_position_embeddings": 512, "layer_norm_eps": 1e-12, "hidden_act": "gelu", "pad_token_id": 1}"#,
    body: Body::Encoder,
    rope_pairing: None,
    read_config,
    tensor_name: |module| tensor_name(module, &[]),
    treatment: |_, name| Ok(if name.starts_with(UNUSED) { Treatment::Unused } else { Treatment::Plain }),
    reorder: Some(move_offset_to_the_end),
    misadapted_by_llama_cpp: &["cls", "cls.output", "position_embd", "token_types"],
    build: |loader| build(loader, |_| {}),
};

pub(super) fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    refuse_set(json, &["is_decoder", "add_cross_attention", "pruned_heads"])?;
    allow_only(json, "position_embedding_type", &["absolute"])?;
    let counts = [
        ("context_length", "max_position_embeddings"),
        ("embedding_length", "hidden_size"),
        ("feed_forward_length", "intermediate_size"),
        ("block_count", "num_hidden_layers"),
        ("attention.head_count", "num_attention_heads"),
    ];
    checkpoint.copy(json, &counts)?;
    checkpoint.set("attention.causal", false);
    checkpoint.set("attention.layer_norm_epsilon", json.require::<f32>("layer_norm_eps")?);
    checkpoint.copy_activation(json, "hidden_act")
}

/// For a family whose positions count from after the id of the `padding` token.
pub(super) fn count_after(padding: Token, checkpoint: &mut Checkpoint) {
    checkpoint.set(POSITION_OFFSET, padding.saturating_add(1));
}

/// Other programs take the table's first row for the first position.
fn move_offset_to_the_end(
    settings: &Settings,
    name: &str,
    side: Side,
    count: usize,
) -> Result<Option<Vec<usize>>, Error> {
    let offset = settings.count(POSITION_OFFSET)?;
    let applies = name == "position_embd" && side == Side::Outputs && count == settings.count("context_length")?;
    Ok((applies && offset > 0).then(|| (0..count).map(|row| (row + offset) % count).collect()))
}

const BERT_NAMES: Names = &[
    ("embeddings.word_embeddings", "token_embd"),
    ("embeddings.position_embeddings", "position_embd"),
    ("embeddings.token_type_embeddings", "token_types"),
    ("embeddings.LayerNorm", "token_embd_norm"),
    ("pooler.dense", "cls"),
    ("classifier", "cls.output"),
    // Within a block.
    ("attention.self.query", "attn_q"),
    ("attention.self.key", "attn_k"),
    ("attention.self.value", "attn_v"),
    ("attention.output.dense", "attn_output"),
    ("attention.output.LayerNorm", "attn_output_norm"),
    ("intermediate.dense", "ffn_up"),
    ("output.dense", "ffn_down"),
    ("output.LayerNorm", "layer_output_norm"),
];

/// What a model with a head calls its body, and the heads that pre-training leaves.
const BODIES: [&str; 6] = ["bert", "distilbert", "roberta", "mpnet", "deberta", "model"];
const PRETRAINING_HEADS: [&str; 8] = [
    "cls",
    "lm_head",
    "decoder",
    "vocab_transform",
    "vocab_layer_norm",
    "vocab_projector",
    "lm_predictions",
    "mask_predictions",
];

/// The GGUF name of `module`, by the family's `own` names or else by BERT's.
pub(super) fn tensor_name(module: &str, own: Names) -> Option<String> {
    let (first, rest) = module.split_once('.').unwrap_or((module, ""));
    if PRETRAINING_HEADS.contains(&first) {
        return Some(UNUSED.into());
    }
    let module = if BODIES.contains(&first) { rest } else { module };
    let find = |part| renamed(own, part).or(renamed(BERT_NAMES, part));
    let in_blocks =
        ["encoder.layer.", "transformer.layer.", "layers."].iter().find_map(|list| module.strip_prefix(list));
    let Some(in_blocks) = in_blocks else { return find(module).map(String::from) };
    let (block, part) = in_blocks.split_once('.')?;
    Some(format!("blk.{}.{}", block.parse::<u32>().ok()?, find(part)?))
}

/// The table `NAME.weight`, with as many rows as it has.
pub(super) fn table(loader: &mut Loader, name: &str) -> Result<Embedding, Error> {
    let rows = loader.require(&format!("{name}.weight"))?.shape.get(1).copied().unwrap_or(1);
    Embedding::load(loader, name, loader.size("embedding_length", None)?, rows)
}

pub(super) fn layer_norm(loader: &mut Loader, name: &str) -> Result<Norm, Error> {
    let epsilon = loader.positive("attention.layer_norm_epsilon", 1e-12)?;
    Norm::load_layer_norm(loader, name, loader.size("embedding_length", None)?, epsilon)
}

/// `adjust` gives each block's attention what is particular to the family.
pub(super) fn build(loader: &mut Loader, adjust: impl Fn(&mut SelfAttention)) -> Result<Network, Error> {
    let width = loader.size("embedding_length", None)?;
    let inner = loader.size("feed_forward_length", None)?;
    let heads = Heads::load(loader, width, 0, "")?;
    let activation = load_activation(loader, Activation::ExactGelu)?;
    let mut blocks = Vec::new();
    for index in 0..loader.size("block_count", None)? {
        let name = |part: &str| format!("blk.{index}.{part}");
        let inputs = Inputs::separate(loader, &name("attn"), width, heads)?;
        let output = Linear::load(loader, &name("attn_output"), heads.queries * heads.size, width)?;
        let mut attention = SelfAttention::new(heads, inputs, output);
        adjust(&mut attention);
        let mlp = MlpTensors { prefix: name("ffn"), suffix: "", width, inner }.plain(loader, activation)?;
        let mut block = Block::new(Residual::new(Mixer::Attention(attention)), Residual::new(FeedForward::Dense(mlp)));
        block.mixer.norm_of_sum = Some(layer_norm(loader, &name("attn_output_norm"))?);
        block.feed_forward.norm_of_sum = Some(layer_norm(loader, &name("layer_output_norm"))?);
        blocks.push(block);
    }

    let mut stack = Stack::new(table(loader, "token_embd")?, blocks, None);
    stack.embedding_norm = Some(layer_norm(loader, "token_embd_norm")?);
    if loader.find("token_types.weight").is_some() {
        stack.token_types = Some(table(loader, "token_types")?);
    }
    let rows = loader.size("context_length", None)?;
    let mut context = Context::Trained(rows);
    if loader.setting("has_positions")? != Some(false) {
        let table = Embedding::load(loader, "position_embd", width, rows)?;
        let offset = loader.setting::<Token>(POSITION_OFFSET)?.unwrap_or(0);
        context = Context::Limited(rows.saturating_sub(offset as usize));
        stack.positions = Some(match offset.checked_sub(1) {
            Some(padding) => Positions::LearnedAroundPadding { table, padding },
            None => Positions::Learned { table, offset: 0 },
        });
    }
    let classifier =
        ClassifierForm { place: Place::First, hidden: Some(Nonlinearity::Tanh), ..ClassifierForm::OF_DECODERS };
    Ok(Network::of_encoder(stack, context, classifier))
}

/// The nonlinearity of a head, which the setting `classifier.activation` names as transformers does.
pub(super) fn head_nonlinearity(loader: &Loader) -> Result<Nonlinearity, Error> {
    const KEY: &str = "classifier.activation";
    match loader.setting(KEY)?.unwrap_or("gelu") {
        "gelu" => Ok(Nonlinearity::Gelu),
        "relu" => Ok(Nonlinearity::Relu),
        "silu" | "swish" => Ok(Nonlinearity::Silu),
        "tanh" => Ok(Nonlinearity::Tanh),
        other => Err(loader.bad_setting(KEY, format!("is {other:?}, not gelu, relu, silu or tanh"))),
    }
}
