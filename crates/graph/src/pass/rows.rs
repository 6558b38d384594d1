//! The rows of one graph, as the flat arrays that its layers read.

use kernels::{Run, View};

use crate::{Adapters, Token};

/// Which slots of a KV cache each row sees.
#[derive(Default)]
pub(crate) struct Sight {
    pub slots: Vec<u32>,
    pub views: Vec<View>,
}

/// How the layers with one window store and see the tokens of a row's own sequence.
#[derive(Default)]
pub(crate) struct OwnTokens {
    pub window: Option<usize>,
    /// Where each row's keys and values go.
    pub slots: Vec<u32>,
    pub sight: Sight,
}

/// Asks for the output head applied to the input of a layer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EarlyRead {
    pub layer: usize,
    pub row: usize,
}

#[derive(Default)]
pub(crate) struct Lowered<'a> {
    pub tokens: Vec<Token>,
    /// Only for whole texts: which text of a pair each token belongs to.
    pub types: Vec<Token>,
    pub positions: Vec<usize>,
    /// Whether each row takes LongRoPE's long factors.
    pub are_long: Vec<bool>,
    pub adapters: Vec<&'a Adapters>,
    /// One for each window that the stack has.
    pub own: Vec<OwnTokens>,
    /// The order in which recurrent layers take the rows.
    pub runs: Vec<Run>,
    /// The encoder's output.
    pub source: Sight,
    /// The rows whose final states are wanted.
    pub outputs: Vec<usize>,
    /// Sorted.
    pub early_outputs: Vec<EarlyRead>,
    /// The rows of `outputs` by themselves, unless those are all of them.
    pub of_outputs: Option<Box<Lowered<'a>>>,
}

impl Lowered<'_> {
    pub fn only_outputs(&self) -> &Self {
        self.of_outputs.as_deref().unwrap_or(self)
    }

    pub fn own_tokens(&self, window: Option<usize>) -> &OwnTokens {
        self.own.iter().find(|own| own.window == window).expect("rows are lowered for each window of their stack")
    }
}
