use std::time::Duration;

use graph::{Batch, Node, Outputs, Token};
use text::Tokenizer;

use crate::sequence::Sequence;
use crate::{Error, Output, Score};

/// What a strategy may know of a pass that has run.
pub(crate) struct Pass<'a> {
    pub outputs: &'a Outputs,
    pub tokenizer: &'a Tokenizer,
    pub elapsed: Duration,
}

/// A way of decoding one request.
pub(crate) trait Strategy {
    /// Asks for the logits of the next step. `others` more requests share the pass.
    fn extend(&mut self, batch: &mut Batch, others: usize) -> Result<(), Error>;

    fn consume(&mut self, pass: &Pass) -> Result<(), Error>;

    fn is_done(&self) -> bool;

    /// Its sequence, if it has only one, whose tokens are then final as they come.
    fn only_sequence(&mut self) -> Option<&mut Sequence> {
        None
    }

    /// The tokens that have become final so far.
    fn final_tokens(&self) -> &[Token] {
        &[]
    }

    /// For a strategy that scores continuations, what it found for the tokens of each.
    fn scores(&self) -> Vec<Score> {
        Vec::new()
    }

    /// The outputs, best first, and the last node that a continuation could reuse.
    fn finish(self: Box<Self>) -> (Vec<Output>, Option<Node>);
}
