//! Gemma 4 is Gemma 3 with larger heads in its blocks of full attention. Its small models add per-layer embeddings,
//! and their later blocks read the keys and values of earlier ones. Another has experts beside its dense layers.

use gguf::names::block_of;
use kernels::Pairing;

use super::decoder::{self, BlockLoader};
use super::decoder_config::tensor_name;
use super::family::{Family, Settings, Treatment};
use super::{gemma3, gemma4_config};
use crate::Error;
use crate::block::{Block, FeedForward, Mixer, Residual};
use crate::layers::{
    Activation, Embedding, ExpertNorms, Heads, Inputs, Linear, Norm, PerLayerEmbedding, PerLayerGate, SelfAttention,
    SharedExpert,
};
use crate::loader::Loader;
use crate::network::Network;

pub(super) const GEMMA4: Family = Family {
    architecture: "gemma4",
    model_types: &["gemma4_text"],
    defaults: gemma4_config::DEFAULTS,
    read_config: gemma4_config::read_config,
    tensor_name: |module| tensor_name(module, &[NAMES, gemma3::NORM_NAMES].concat()),
    treatment,
    // It leaves out the first one's factors, and the second one's scale for each expert.
    misadapted_by_llama_cpp: &["per_layer_model_proj", "ffn_down_exps"],
    build,
    ..gemma3::GEMMA3
};

pub(super) const GEMMA4_UNIFIED: Family =
    Family { model_types: &["gemma4_unified_text"], defaults: gemma4_config::UNIFIED_DEFAULTS, ..GEMMA4 };

const NAMES: &[(&str, &str)] = &[
    ("model.embed_tokens_per_layer", "per_layer_token_embd"),
    ("model.per_layer_model_projection", "per_layer_model_proj"),
    ("model.per_layer_projection_norm", "per_layer_proj_norm"),
    ("per_layer_input_gate", "inp_gate"),
    ("per_layer_projection", "proj"),
    ("post_per_layer_input_norm", "post_norm"),
    ("layer_scalar", "layer_output_scale.weight"),
    ("router.proj", "ffn_gate_inp"),
    ("router.scale", "ffn_gate_inp.scale"),
    ("router.per_expert_scale", "ffn_down_exps.scale"),
    ("experts.gate_up_proj", "ffn_gate_up_exps.weight"),
    ("experts.down_proj", "ffn_down_exps.weight"),
    ("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
    ("post_feedforward_layernorm_1", "post_ffw_norm_1"),
    ("post_feedforward_layernorm_2", "post_ffw_norm_2"),
];

/// Some checkpoints and adapters have these for the blocks that borrow their keys and values.
const OF_KEYS_AND_VALUES: [&str; 3] = ["attn_k.", "attn_k_norm.", "attn_v."];

fn treatment(settings: &Settings, name: &str) -> Result<Treatment, Error> {
    let lenders = settings.count("block_count")?.saturating_sub(settings.count("attention.shared_kv_layers")?);
    let is_unused = block_of(name) >= Some(lenders) && OF_KEYS_AND_VALUES.iter().any(|part| name.contains(part));
    Ok(if is_unused { Treatment::Unused } else { Treatment::Plain })
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let rope = decoder::rope(loader, Pairing::Halves)?;
    let local_rope = gemma3::local_rope(loader, Heads::size(loader, "attention.key_length_swa", 0)?)?;
    let borrowers = loader.setting("attention.shared_kv_layers")?.unwrap_or(0);
    let first_borrower = loader.size("block_count", None)?.saturating_sub(borrowers);
    let per_layer_size = loader.setting("embedding_length_per_layer_input")?.unwrap_or(0);
    // For full attention and for the window, the latest block with keys and values of its own, and its heads.
    let mut lenders = [None; 2];
    let mut network = decoder::build(loader, |block| {
        let window = gemma3::window(block)?;
        let heads = Heads::load(block.loader, block.width, block.index, if window.is_some() { "_swa" } else { "" })?;
        let lender = &mut lenders[usize::from(window.is_some())];
        let mut attention = if block.index < first_borrower {
            *lender = Some((block.index, heads));
            attention(block, heads, None)?
        } else if let Some((index, _)) = lender.filter(|&(_, its_heads)| its_heads == heads) {
            attention(block, heads, Some(index))?
        } else {
            let problem = format!("leaves block {} with no keys and values to read", block.index);
            return Err(block.loader.bad_setting("attention.shared_kv_layers", problem));
        };
        attention.window = window;
        attention.rope = Some(if window.is_some() { local_rope.clone() } else { rope.clone() });
        build_block(block, attention, per_layer_size)
    })?;
    if per_layer_size > 0 {
        network.stack.per_layer_embedding = Some(per_layer_embedding(loader, &network, per_layer_size)?);
    }
    gemma3::finish(loader, network)
}

fn attention(block: &mut BlockLoader, heads: Heads, lender: Option<usize>) -> Result<SelfAttention, Error> {
    let query_width = heads.queries * heads.size;
    let inputs = if let Some(lender) = lender {
        for part in OF_KEYS_AND_VALUES {
            block.loader.pass_over(&block.name(part));
        }
        Inputs::Borrowed { query: block.linear("attn_q", block.width, query_width)?, block: lender }
    } else if block.has("attn_v") || block.has("attn_qkv") {
        Inputs::separate(block.loader, &block.name("attn"), block.width, heads)?
    } else {
        let query = block.linear("attn_q", block.width, query_width)?;
        Inputs::KeysAsValues { query, key: block.linear("attn_k", block.width, heads.keys * heads.size)? }
    };
    let mut attention = SelfAttention::new(heads, inputs, block.linear("attn_output", query_width, block.width)?);
    attention.scale = 1.0;
    attention.norms.query = Some(block.norm_of_size("attn_q_norm", heads.size)?);
    if lender.is_none() {
        attention.norms.key = Some(block.norm_of_size("attn_k_norm", heads.size)?);
        attention.norms.value = Some(Norm::rms(vec![1.0; heads.size].into(), decoder::epsilon(block.loader)?));
    }
    Ok(attention)
}

fn build_block(block: &mut BlockLoader, attention: SelfAttention, per_layer_size: usize) -> Result<Block, Error> {
    let feed_forward = feed_forward(block)?;
    let pre_normed = block.pre_norm(Mixer::Attention(attention), feed_forward)?;
    let mut built = block.with_post_norms(pre_normed)?;
    if per_layer_size > 0 {
        let gate = PerLayerGate {
            activation: Activation::Gelu,
            gate: block.linear("inp_gate", block.width, per_layer_size)?,
            output: block.linear("proj", per_layer_size, block.width)?,
        };
        built.per_layer_gate = Some(Residual { norm_after: Some(block.norm("post_norm")?), ..Residual::new(gate) });
    }
    if let Some(scale) = block.loader.floats(&block.name("layer_output_scale.weight"), [1, 1])? {
        built.scale = scale[0];
    }
    Ok(built)
}

fn feed_forward(block: &mut BlockLoader) -> Result<FeedForward, Error> {
    let dense = block.gated_mlp(Activation::Gelu)?;
    if !block.has_experts() {
        return Ok(FeedForward::Dense(dense));
    }
    let mut experts = block.experts(Activation::Gelu)?;
    experts.shared = Some(SharedExpert { layer: dense, gate: None });
    let router_weights = block.loader.require_floats(&block.name("ffn_gate_inp.scale"), [block.width, 1])?;
    experts.norms = Some(ExpertNorms {
        router_input: Norm::rms(router_weights, decoder::epsilon(block.loader)?)
            .divided_by((block.width as f32).sqrt()),
        input: block.norm("pre_ffw_norm_2")?,
        output: block.norm("post_ffw_norm_2")?,
        shared_output: block.norm("post_ffw_norm_1")?,
    });
    Ok(FeedForward::Experts(experts))
}

fn per_layer_embedding(loader: &mut Loader, network: &Network, size: usize) -> Result<PerLayerEmbedding, Error> {
    let all_sizes = network.stack.blocks.len() * size;
    let mut table = Embedding::load(loader, "per_layer_token_embd", all_sizes, network.stack.embedding.vocabulary())?;
    table.scale = (size as f32).sqrt();
    Ok(PerLayerEmbedding {
        table,
        projection: Linear::load(loader, "per_layer_model_proj", loader.size("embedding_length", None)?, all_sizes)?,
        norm: Norm::load(loader, "per_layer_proj_norm", size, decoder::epsilon(loader)?)?,
    })
}
