//! What a family builds: a decoder, an encoder or both, and the head that gives logits over the vocabulary.

use kernels::CacheType;

use crate::Token;
use crate::block::{Block, BlockState, FeedForward};
use crate::layers::{ClassifierForm, Head};
use crate::pass::{Lowered, Pass, Value};
use crate::stack::Stack;

pub(crate) struct Encoder {
    pub stack: Stack,
    /// The decoder's first token.
    pub decoder_start: Token,
    /// The token that always follows that one.
    pub forced_first: Option<Token>,
}

/// How many tokens a sequence can have.
#[derive(Clone, Copy)]
pub(crate) enum Context {
    Unlimited,
    /// The model was trained on this many, and can compute more.
    Trained(usize),
    /// The model has no position beyond this many.
    Limited(usize),
}

pub(crate) struct Network {
    /// Only if a decoder reads it.
    pub encoder: Option<Encoder>,
    /// The decoder, or else the encoder.
    pub stack: Stack,
    /// `None` if it does not generate.
    pub head: Option<Head>,
    pub classifier: ClassifierForm,
    pub context: Context,
    /// With LongRoPE, the most tokens that a sequence has while it uses the short factors.
    pub short_context: Option<usize>,
    pub has_tied_embeddings: bool,
    /// Whether activations can exceed F16's range, so that a GPU must sum in F32.
    pub overflows_f16: bool,
}

/// What a network's layers keep between passes.
pub(crate) struct State {
    encoder: Vec<BlockState>,
    pub decoder: Vec<BlockState>,
}

impl State {
    /// Keeps only the keys and values of the encoder's output.
    pub fn forget_decoded_tokens(&self) {
        for block in &self.decoder {
            block.forget_own_tokens();
        }
    }

    pub fn clear(&self) {
        for block in self.encoder.iter().chain(&self.decoder) {
            block.clear();
        }
    }
}

impl Network {
    /// One that has only an encoder.
    pub fn of_encoder(stack: Stack, context: Context, classifier: ClassifierForm) -> Self {
        Self {
            encoder: None,
            stack: Stack { is_causal: false, ..stack },
            head: None,
            classifier,
            context,
            short_context: None,
            has_tied_embeddings: false,
            overflows_f16: false,
        }
    }

    pub fn encoder_blocks(&self) -> usize {
        self.encoder.as_ref().map_or(0, |encoder| encoder.stack.blocks.len())
    }

    /// What it has that has no lowering for a GPU.
    pub fn cpu_only_part(&self) -> Option<&'static str> {
        let blocks = || self.encoder.iter().flat_map(|encoder| &encoder.stack.blocks).chain(&self.stack.blocks);
        let parts = [
            (blocks().any(|block| block.attention().is_none()), "recurrent layers"),
            (blocks().any(|block| matches!(block.feed_forward.layer, FeedForward::Experts(_))), "experts"),
            (blocks().any(Block::has_layer_norm), "LayerNorm"),
            (self.short_context.is_some(), "LongRoPE"),
        ];
        parts.into_iter().find(|(is_found, _)| *is_found).map(|(_, part)| part)
    }

    pub fn new_state(&self, types: [CacheType; 2]) -> State {
        State {
            encoder: self.encoder.as_ref().map_or(Vec::new(), |encoder| encoder.stack.passing_state(types)),
            decoder: self.stack.lasting_state(types),
        }
    }

    /// The state for [`Self::read_whole`].
    pub fn passing_state(&self, types: [CacheType; 2]) -> State {
        State { decoder: self.stack.passing_state(types), ..self.new_state(types) }
    }

    /// The final states of whole texts, in one graph. `sources` are the encoder's rows, if a decoder follows it. Without
    /// `rows` for that decoder, the states are the encoder's.
    pub fn read_whole<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        state: &'a State,
        [sources, rows]: &'a [Lowered<'a>; 2],
    ) -> Value<'a> {
        let encoder = self.encoder.as_ref();
        let encoded = encoder.and_then(|encoder| encoder.stack.forward(pass, 0, &state.encoder, sources, None));
        let encoded = encoded.as_ref().map(|states| &states.last);
        if let Some(encoded) = encoded.filter(|_| rows.tokens.is_empty()) {
            return encoded.clone();
        }
        self.stack.forward(pass, self.encoder_blocks(), &state.decoder, rows, encoded).expect("a row is read").last
    }

    /// Runs the encoder, and leaves the keys and values of cross-attention in the cache.
    pub fn encode<'a>(&'a self, pass: &mut Pass<'a>, state: &'a State, rows: &'a Lowered<'a>) {
        if let Some(encoder) = &self.encoder
            && let Some(encoded) = encoder.stack.forward(pass, 0, &state.encoder, rows, None)
        {
            self.stack.store_source(pass, self.encoder_blocks(), &state.decoder, &encoded.last, &rows.source.slots);
        }
    }

    /// Caches the rows. Gives the logits of `rows.outputs` and then of `rows.early_outputs`, if there are any.
    pub fn decode<'a>(&'a self, pass: &mut Pass<'a>, state: &'a State, rows: &'a Lowered<'a>) -> Option<Value<'a>> {
        let states = self.stack.forward(pass, self.encoder_blocks(), &state.decoder, rows, None)?;
        pass.enter(self.encoder_blocks() + self.stack.blocks.len());
        // Early layers share the final one's trip through the output matrix.
        let mut all = states.last;
        for early in &states.early {
            all = pass.stack(&all, early);
        }
        Some(self.head.as_ref()?.forward(pass, &all, rows.outputs.len()))
    }
}
