//! Llama, and its relatives that differ by a bias (Qwen2), a norm (Qwen3) or a window (Mistral).

use kernels::{Activation, Pairing};

use crate::Error;
use crate::attention::Scores;
use crate::batch::Lowered;
use crate::cache::{Cache, Heads};
use crate::embedding::Embedding;
use crate::linear::Linear;
use crate::loader::Loader;
use crate::model::{Network, Shape};
use crate::pass::{Norm, Pass, Value};
use crate::rope::Rope;

pub(crate) struct Llama {
    shape: Shape,
    embedding: Embedding,
    rope: Rope,
    blocks: Vec<Block>,
    output_norm: Norm,
    head: Linear,
}

struct Block {
    attention_norm: Norm,
    query: Linear,
    key: Linear,
    value: Linear,
    /// For queries and keys.
    head_norms: Option<[Norm; 2]>,
    output: Linear,
    feed_forward_norm: Norm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    fn load(loader: &mut Loader, index: usize, width: usize, heads: Heads, epsilon: f32) -> Result<Self, Error> {
        let name = |part: &str| format!("blk.{index}.{part}");
        let inner = loader.size("feed_forward_length", None)?;
        let projections = [("attn_q", heads.queries), ("attn_k", heads.keys), ("attn_v", heads.keys)];
        loader.unfuse(&name("attn_qkv"), &projections.map(|(part, count)| (name(part), count * heads.size)))?;
        let mut head_norms = None;
        if loader.architecture == "qwen3" {
            let mut head_norm = |part| loader.norm(&name(part), heads.size, epsilon);
            head_norms = Some([head_norm("attn_q_norm")?, head_norm("attn_k_norm")?]);
        }
        Ok(Self {
            head_norms,
            attention_norm: loader.norm(&name("attn_norm"), width, epsilon)?,
            query: Linear::load(loader, &name("attn_q"), width, heads.queries * heads.size)?,
            key: Linear::load(loader, &name("attn_k"), width, heads.keys * heads.size)?,
            value: Linear::load(loader, &name("attn_v"), width, heads.keys * heads.size)?,
            output: Linear::load(loader, &name("attn_output"), heads.queries * heads.size, width)?,
            feed_forward_norm: loader.norm(&name("ffn_norm"), width, epsilon)?,
            gate: Linear::load(loader, &name("ffn_gate"), width, inner)?,
            up: Linear::load(loader, &name("ffn_up"), width, inner)?,
            down: Linear::load(loader, &name("ffn_down"), inner, width)?,
        })
    }

    fn feed_forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>) -> Value<'a> {
        let normed = pass.norm(x, &self.feed_forward_norm);
        let [gate, up] = pass.linears(&normed, [&self.gate, &self.up]);
        let gated = pass.activate(Activation::Silu, &gate, Some(&up));
        let change = pass.linear(&gated, &self.down);
        pass.add(x, &change)
    }
}

impl Llama {
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let width = loader.size("embedding_length", None)?;
        let heads = Heads::load(loader, width)?;
        let epsilon = loader.positive("attention.layer_norm_rms_epsilon", 1e-5)?;
        if loader.setting::<usize>("expert_count")?.is_some_and(|experts| experts > 0) {
            return Err(
                loader.bad_setting("expert_count", "makes this a mixture of experts, which is not supported".into())
            );
        }
        let (embedding, head) = Embedding::load_with_head(loader, width)?;
        let blocks =
            (0..loader.size("block_count", None)?).map(|index| Block::load(loader, index, width, heads, epsilon));
        let blocks: Vec<_> = blocks.collect::<Result<_, _>>()?;
        // Converters reorder the rows of Llama's Q and K so that partners are adjacent, but not Qwen's.
        let pairing = if loader.architecture == "llama" { Pairing::Adjacent } else { Pairing::Halves };
        let shape = Shape {
            vocabulary: embedding.vocabulary(),
            heads,
            encoder_blocks: 0,
            decoder_blocks: blocks.len(),
            context: Some(loader.size("context_length", None)?),
            window: loader.setting("attention.sliding_window")?.filter(|&window| window > 0),
            decoder_start: None,
            tied: Embedding::is_tied(loader),
        };
        let output_norm = loader.norm("output_norm", width, epsilon)?;
        Ok(Self { shape, embedding, rope: Rope::load(loader, heads.size, pairing)?, blocks, output_norm, head })
    }
}

impl Network for Llama {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn decode<'a>(&'a self, pass: &mut Pass<'a>, cache: &'a Cache, rows: &'a Lowered<'a>) -> Option<Value<'a>> {
        let (turns, mut early) = (self.rope.at(&rows.positions), Vec::new());
        let mut x = pass.embed(&self.embedding, rows);
        for (layer, (block, cache)) in self.blocks.iter().zip(&cache.own).enumerate() {
            pass.enter(layer);
            let tapped: Vec<_> = rows.early_outputs.iter().filter(|tap| tap.0 == layer).map(|tap| tap.1).collect();
            early.extend((!tapped.is_empty()).then(|| pass.select(&x, &tapped)));

            let normed = pass.norm(&x, &block.attention_norm);
            let [mut q, mut k, v] = pass.linears(&normed, [&block.query, &block.key, &block.value]);
            if let Some([query_norm, key_norm]) = &block.head_norms {
                (q, k) = (pass.norm(&q, query_norm), pass.norm(&k, key_norm));
            }
            let (q, k) = (pass.rotate(&q, &turns), pass.rotate(&k, &turns));
            pass.store(cache, &rows.slots, &k, &v);
            let mut mixed = pass.attend(&q, cache, &rows.own, Scores::Scaled);
            // Past the last keys and values, only the rows that are read matter.
            if layer + 1 == self.blocks.len() {
                rows.outputs.first()?;
                (x, mixed) = (pass.select(&x, &rows.outputs), pass.select(&mixed, &rows.outputs));
            }
            let change = pass.linear(&mixed, &block.output);
            x = pass.add(&x, &change);
            x = block.feed_forward(pass, &x);
        }
        pass.enter(self.blocks.len());
        let normed = pass.norm(&x, &self.output_norm);
        // Early layers share the final one's trip through the output matrix.
        let states = early.iter().fold(normed, |states, tapped| pass.stack(&states, tapped));
        Some(pass.linear(&states, &self.head))
    }
}
