//! The steps that most decoders are built with.

use std::sync::Arc;

use kernels::Pairing;

use crate::Error;
use crate::block::{Block, FeedForward, Mixer, Residual};
use crate::layers::{
    Activation, ClassifierForm, Embedding, Experts, Head, HeadNorms, Heads, Inputs, Linear, Mlp, MlpTensors, Norm,
    Rope, SelfAttention,
};
use crate::loader::Loader;
use crate::network::{Context, Network};
use crate::stack::Stack;

/// The epsilon of every RMSNorm.
pub(super) fn epsilon(loader: &Loader) -> Result<f32, Error> {
    loader.positive("attention.layer_norm_rms_epsilon", 1e-5)
}

/// The window of every attention layer, if the file gives one.
pub(super) fn window(loader: &Loader) -> Result<Option<usize>, Error> {
    Ok(loader.setting("attention.sliding_window")?.filter(|&window| window > 0))
}

/// The rotation that the file's settings describe. `pairing` must be the family's `rope_pairing`.
pub(super) fn rope(loader: &mut Loader, pairing: Pairing) -> Result<Arc<Rope>, Error> {
    let usual_size = loader.size("embedding_length", None)? / loader.size_in_block("attention.head_count", 0, None)?;
    let head_size = Heads::size(loader, "attention.key_length", usual_size)?;
    Ok(Rope::load(loader, head_size, pairing)?.into())
}

/// A decoder with RMSNorm at its end, and with the blocks that `build_block` makes.
pub(super) fn build(
    loader: &mut Loader,
    build_block: impl FnMut(&mut BlockLoader) -> Result<Block, Error>,
) -> Result<Network, Error> {
    let final_norm = Norm::load(loader, "output_norm", loader.size("embedding_length", None)?, epsilon(loader)?)?;
    build_with_norm(loader, final_norm, build_block)
}

pub(super) fn build_with_norm(
    loader: &mut Loader,
    final_norm: Norm,
    mut build_block: impl FnMut(&mut BlockLoader) -> Result<Block, Error>,
) -> Result<Network, Error> {
    let width = loader.size("embedding_length", None)?;
    let (embedding, head) = Embedding::load_with_head(loader, width)?;
    // A file may end with blocks that only guess further tokens.
    let stored_blocks = loader.size("block_count", None)?;
    let guessing_blocks = loader.setting("nextn_predict_layers")?.unwrap_or(0usize).min(stored_blocks - 1);
    let mut blocks = Vec::new();
    for index in 0..stored_blocks - guessing_blocks {
        blocks.push(build_block(&mut BlockLoader { loader, index, width })?);
    }
    for index in blocks.len()..stored_blocks {
        loader.pass_over(&format!("blk.{index}."));
    }

    let mut ropes = blocks.iter().filter_map(|block| block.attention()?.rope.as_ref());
    let mut short_context = None;
    if ropes.any(|rope| rope.has_long_factors()) {
        short_context = Some(loader.size("rope.scaling.original_context_length", None)?);
    }
    Ok(Network {
        encoder: None,
        stack: Stack::new(embedding, blocks, Some(final_norm)),
        head: Some(Head::new(head)),
        classifier: ClassifierForm::OF_DECODERS,
        context: Context::Trained(loader.size("context_length", None)?),
        short_context,
        has_tied_embeddings: Embedding::is_tied(loader),
        overflows_f16: false,
    })
}

/// Loads the layers of one block, from the tensors `blk.INDEX.PART`.
pub(super) struct BlockLoader<'a, 'file> {
    pub loader: &'a mut Loader<'file>,
    pub index: usize,
    pub width: usize,
}

impl BlockLoader<'_, '_> {
    pub fn name(&self, part: &str) -> String {
        format!("blk.{}.{part}", self.index)
    }

    pub fn has(&self, part: &str) -> bool {
        self.loader.file.tensor(&self.name(&format!("{part}.weight"))).is_some()
    }

    /// Whether the list of flags under `key` is set for this block. `None` if the file has no such list.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        Ok(self.loader.setting_in_block(key, self.index)?.map(|flag| flag != 0))
    }

    /// RMSNorm of a whole row.
    pub fn norm(&mut self, part: &str) -> Result<Norm, Error> {
        self.norm_of_size(part, self.width)
    }

    pub fn norm_of_size(&mut self, part: &str, size: usize) -> Result<Norm, Error> {
        Norm::load(self.loader, &self.name(part), size, epsilon(self.loader)?)
    }

    pub fn linear(&mut self, part: &str, inputs: usize, outputs: usize) -> Result<Linear, Error> {
        Linear::load(self.loader, &self.name(part), inputs, outputs)
    }

    pub fn heads(&self) -> Result<Heads, Error> {
        Heads::load(self.loader, self.width, self.index, "")
    }

    /// Attention with RoPE, and a matrix each for queries, keys and values.
    pub fn attention(&mut self, rope: &Arc<Rope>) -> Result<SelfAttention, Error> {
        Ok(SelfAttention { rope: Some(rope.clone()), ..self.attention_from(Inputs::separate)? })
    }

    /// Attention without RoPE, with the `Inputs` that `load_inputs` makes.
    pub fn attention_from(&mut self, load_inputs: LoadInputs) -> Result<SelfAttention, Error> {
        let heads = self.heads()?;
        let inputs = load_inputs(self.loader, &self.name("attn"), self.width, heads)?;
        Ok(SelfAttention::new(heads, inputs, self.linear("attn_output", heads.queries * heads.size, self.width)?))
    }

    /// `attention` with RMSNorm on each head of its queries and keys.
    pub fn with_head_norms(&mut self, attention: SelfAttention) -> Result<SelfAttention, Error> {
        let query = Some(self.norm_of_size("attn_q_norm", attention.heads.size)?);
        let key = Some(self.norm_of_size("attn_k_norm", attention.heads.size)?);
        Ok(SelfAttention { norms: HeadNorms { query, key, value: None }, ..attention })
    }

    /// The tensors of the block's dense feed-forward layer.
    pub fn mlp_tensors(&self) -> Result<MlpTensors, Error> {
        let inner = self.loader.size_in_block("feed_forward_length", self.index, None)?;
        Ok(MlpTensors { prefix: self.name("ffn"), suffix: "", width: self.width, inner })
    }

    pub fn gated_mlp(&mut self, activation: Activation) -> Result<Mlp, Error> {
        self.mlp_tensors()?.gated(self.loader, activation)
    }

    pub fn has_experts(&self) -> bool {
        self.has("ffn_gate_inp")
    }

    pub fn experts(&mut self, activation: Activation) -> Result<Experts, Error> {
        let usual = self.loader.setting_in_block("feed_forward_length", self.index)?;
        let inner = self.loader.size_in_block("expert_feed_forward_length", self.index, usual)?;
        Experts::load(self.loader, &self.name("ffn"), [self.width, inner], activation)
    }

    /// Experts if the block has a router, and otherwise a dense layer. Both are gated by SiLU.
    pub fn feed_forward(&mut self) -> Result<FeedForward, Error> {
        if self.has_experts() {
            return Ok(FeedForward::Experts(self.experts(Activation::Silu)?));
        }
        Ok(FeedForward::Dense(self.gated_mlp(Activation::Silu)?))
    }

    /// A block with a norm before each of its two layers.
    pub fn pre_norm(&mut self, mixer: Mixer, feed_forward: FeedForward) -> Result<Block, Error> {
        let mixer = Residual::pre_norm(self.norm("attn_norm")?, mixer);
        Ok(Block::new(mixer, Residual::pre_norm(self.norm("ffn_norm")?, feed_forward)))
    }

    /// Llama's block around `attention`.
    pub fn usual(&mut self, attention: SelfAttention) -> Result<Block, Error> {
        let feed_forward = self.feed_forward()?;
        self.pre_norm(Mixer::Attention(attention), feed_forward)
    }

    /// Gives `block` a norm after each of its two layers.
    pub fn with_post_norms(&mut self, mut block: Block) -> Result<Block, Error> {
        block.mixer.norm_after = Some(self.norm("post_attention_norm")?);
        block.feed_forward.norm_after = Some(self.norm("post_ffw_norm")?);
        Ok(block)
    }
}

type LoadInputs = fn(&mut Loader, &str, usize, Heads) -> Result<Inputs, Error>;
