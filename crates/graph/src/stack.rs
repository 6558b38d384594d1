//! The one loop over blocks, for encoders and decoders of every family.

use std::rc::Rc;

use kernels::CacheType;

use crate::block::{Block, BlockState};
use crate::layers::{Embedding, Norm, PerLayerEmbedding, Positions, SelfAttention};
use crate::pass::{Lowered, Pass, RowAdapters, Value};

pub(crate) struct Stack {
    pub embedding: Embedding,
    pub token_types: Option<Embedding>,
    pub positions: Option<Positions>,
    /// Of the sum of those.
    pub embedding_norm: Option<Norm>,
    pub per_layer_embedding: Option<PerLayerEmbedding>,
    pub blocks: Vec<Block>,
    pub final_norm: Option<Norm>,
    /// Whether a token sees only those before it.
    pub is_causal: bool,
}

/// What a stack computed.
pub(crate) struct States<'a> {
    /// Of `rows.outputs`, after the final norm.
    pub last: Value<'a>,
    /// Of `rows.early_outputs`, layer by layer.
    pub early: Vec<Value<'a>>,
}

impl Stack {
    pub fn new(embedding: Embedding, blocks: Vec<Block>, final_norm: Option<Norm>) -> Self {
        Self {
            embedding,
            token_types: None,
            positions: None,
            embedding_norm: None,
            per_layer_embedding: None,
            blocks,
            final_norm,
            is_causal: true,
        }
    }

    /// A decoder's state: caches for each block.
    pub fn lasting_state(&self, types: [CacheType; 2]) -> Vec<BlockState> {
        let mut states: Vec<BlockState> = Vec::new();
        for block in &self.blocks {
            let mut state = BlockState::new(&block.state_shape(), types);
            if let Some(lender) = block.attention().and_then(SelfAttention::lender) {
                state.own = states[lender].own.clone();
            }
            states.push(state);
        }
        states
    }

    /// The state for whole texts in one pass. That needs keys and values for one block at a time, so blocks take turns
    /// at a cache, unless a later one borrows it.
    pub fn passing_state(&self, types: [CacheType; 2]) -> Vec<BlockState> {
        let mut states = self.lasting_state(types);
        let lenders: Vec<_> = self.blocks.iter().filter_map(|block| block.attention()?.lender()).collect();
        let heads = |index: usize| self.blocks[index].state_shape().own.filter(|_| !lenders.contains(&index));
        for index in 1..states.len() {
            if let Some(first) = (0..index).find(|&earlier| heads(index).is_some() && heads(earlier) == heads(index)) {
                states[index].own = states[first].own.clone();
            }
            states[index].source = states[0].source.clone();
        }
        states
    }

    /// The distinct windows of its attention layers.
    pub fn windows(&self) -> Vec<Option<usize>> {
        let mut windows: Vec<_> = self.blocks.iter().filter_map(|block| Some(block.attention()?.window)).collect();
        windows.sort_unstable();
        windows.dedup();
        windows
    }

    /// Caches the rows. `None` if no row's state is wanted. The model has `first_layer` layers before this stack.
    ///
    /// With `encoded`, each block first stores the encoder's output for its cross-attention.
    pub fn forward<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        first_layer: usize,
        states: &'a [BlockState],
        mut rows: &'a Lowered<'a>,
        encoded: Option<&Value<'a>>,
    ) -> Option<States<'a>> {
        let source_slots = &rows.source.slots;
        let mut x = self.embed(pass, rows);
        let mut per_layer = self.per_layer_embedding.as_ref().map(|embedding| embedding.forward(pass, &x, rows));
        let keeps_state = |block: &Block| block.attention().is_none_or(|attention| attention.lender().is_none());
        let last_with_state = self.blocks.iter().rposition(keeps_state);
        let mut early = Vec::new();
        for (index, (block, state)) in self.blocks.iter().zip(states).enumerate() {
            pass.enter(first_layer + index);
            let reads = rows.early_outputs.iter().filter(|read| read.layer == index);
            let read_rows: Vec<_> = reads.map(|read| read.row).collect();
            if !read_rows.is_empty() {
                early.push(pass.select(&x, &read_rows));
            }

            if let Some(encoded) = encoded {
                block.store_source(pass, encoded, state, source_slots);
            }
            let mut mixed = block.mix(pass, &x, state, rows);
            // Past the last state that is kept, only the rows that are read matter.
            if Some(index) == last_with_state {
                if rows.outputs.is_empty() {
                    return None;
                }
                x = pass.select(&x, &rows.outputs);
                mixed = pass.select(&mixed, &rows.outputs);
                per_layer = per_layer.map(|inputs| pass.select(&inputs, &rows.outputs));
                rows = rows.only_outputs();
            }
            x = block.finish(pass, [&x, &mixed], state, rows);
            if let (Some(gate), Some(inputs)) = (&block.per_layer_gate, &per_layer) {
                let change = gate.layer.forward(pass, &x, inputs, index);
                x = gate.add(pass, &x, &change);
            }
            x = pass.scale(&x, block.scale);
        }
        Some(States { last: pass.norm_if(&x, self.final_norm.as_ref()), early })
    }

    fn embed<'a>(&'a self, pass: &mut Pass<'a>, rows: &'a Lowered<'a>) -> Value<'a> {
        let mut x = pass.embed(&self.embedding, rows.tokens.clone(), &Rc::new(RowAdapters::new(rows.adapters.clone())));
        if let Some(table) = &self.token_types {
            let types = pass.embed(table, rows.types.clone(), &x.owners);
            x = pass.add(&x, &types);
        }
        if let Some(positions) = &self.positions {
            x = positions.add_to(pass, &x, rows);
        }
        pass.norm_if(&x, self.embedding_norm.as_ref())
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
            pass.enter(first_layer + index);
            block.store_source(pass, encoded, state, slots);
        }
    }
}
