//! The one loop over blocks, for encoders and decoders of every family.

use std::rc::Rc;

use kernels::Precision;

use crate::layers::{CrossAttention, Embedding, FeedForward, Heads, KvCache, Norm, SelfAttention};
use crate::pass::{Lowered, Pass, Value};

/// A pre-norm transformer block. Each layer's output is added to its input.
pub(crate) struct Block {
    pub attention_norm: Norm,
    pub attention: SelfAttention,
    pub cross_attention: Option<CrossAttention>,
    pub feed_forward_norm: Norm,
    pub feed_forward: FeedForward,
}

/// What a block's layers keep between passes.
pub(crate) struct BlockState {
    own: Rc<KvCache>,
    source: Option<KvCache>,
}

impl BlockState {
    pub fn forget_own_tokens(&self) {
        self.own.clear();
    }

    pub fn clear(&self) {
        self.own.clear();
        if let Some(source) = &self.source {
            source.clear();
        }
    }
}

impl Block {
    /// The shapes of its caches: of its own tokens, and of the encoder's output.
    pub fn cache_shapes(&self) -> (Heads, Option<Heads>) {
        (self.attention.projections.heads, self.cross_attention.as_ref().map(|cross| cross.projections.heads))
    }
}

pub(crate) struct Stack {
    pub embedding: Embedding,
    pub blocks: Vec<Block>,
    pub final_norm: Norm,
}

/// What a stack computed.
pub(crate) struct States<'a> {
    /// Of `rows.outputs`, after the final norm.
    pub last: Value<'a>,
    /// Of `rows.early_outputs`, layer by layer.
    pub early: Vec<Value<'a>>,
}

impl Stack {
    /// A decoder's state: caches for each block.
    pub fn lasting_state(&self, precisions: [Precision; 2]) -> Vec<BlockState> {
        let mut states = Vec::new();
        for block in &self.blocks {
            let (own, source) = block.cache_shapes();
            let own = Rc::new(KvCache::new(own, precisions));
            states.push(BlockState { own, source: source.map(|heads| KvCache::new(heads, precisions)) });
        }
        states
    }

    /// An encoder's state. It needs keys and values for one block at a time, so blocks take turns at a cache.
    pub fn passing_state(&self, precisions: [Precision; 2]) -> Vec<BlockState> {
        let mut states = self.lasting_state(precisions);
        for index in 1..states.len() {
            if states[index].own.heads == states[index - 1].own.heads {
                states[index].own = states[index - 1].own.clone();
            }
        }
        states
    }

    /// The distinct windows of its blocks.
    pub fn windows(&self) -> Vec<Option<usize>> {
        let mut windows: Vec<_> = self.blocks.iter().map(|block| block.attention.window).collect();
        windows.sort_unstable();
        windows.dedup();
        windows
    }

    /// Caches the rows. `None` if no row's state is wanted. The model has `first_layer` layers before this stack.
    pub fn forward<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        first_layer: usize,
        states: &'a [BlockState],
        rows: &'a Lowered<'a>,
    ) -> Option<States<'a>> {
        let mut x = pass.embed(&self.embedding, rows);
        let mut early = Vec::new();
        let mut source = &rows.source;
        for (index, (block, state)) in self.blocks.iter().zip(states).enumerate() {
            pass.enter(first_layer + index);
            let reads = rows.early_outputs.iter().filter(|read| read.layer == index);
            let read_rows: Vec<_> = reads.map(|read| read.row).collect();
            if !read_rows.is_empty() {
                early.push(pass.select(&x, &read_rows));
            }

            let normed = pass.norm(&x, &block.attention_norm);
            let mut mixed = block.attention.mix(pass, &normed, &state.own, rows);
            // Past the last keys and values, only the rows that are read matter.
            if index + 1 == self.blocks.len() {
                if rows.outputs.is_empty() {
                    return None;
                }
                x = pass.select(&x, &rows.outputs);
                mixed = pass.select(&mixed, &rows.outputs);
                source = &rows.source_of_outputs;
            }
            let change = block.attention.project(pass, &mixed);
            x = pass.add(&x, &change);

            if let (Some(cross_attention), Some(cache)) = (&block.cross_attention, &state.source) {
                let change = cross_attention.forward(pass, &x, cache, source);
                x = pass.add(&x, &change);
            }

            let normed = pass.norm(&x, &block.feed_forward_norm);
            let change = block.feed_forward.forward(pass, &normed);
            x = pass.add(&x, &change);
        }
        Some(States { last: pass.norm(&x, &self.final_norm), early })
    }

    /// Gives each block's cross-attention the keys and values of the encoder's output.
    pub fn store_source<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        first_layer: usize,
        states: &'a [BlockState],
        encoded: &Value<'a>,
        slots: &'a [u32],
    ) {
        for (index, (block, state)) in self.blocks.iter().zip(states).enumerate() {
            if let (Some(cross_attention), Some(cache)) = (&block.cross_attention, &state.source) {
                pass.enter(first_layer + index);
                cross_attention.store(pass, encoded, cache, slots);
            }
        }
    }
}
