//! The rows of one graph, as the flat arrays that its layers read.

use kernels::View;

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
    pub positions: Vec<usize>,
    pub adapters: Vec<&'a Adapters>,
    /// One for each window that the stack has.
    pub own: Vec<OwnTokens>,
    /// The encoder's output as all rows see it, and as those of `outputs` do.
    pub source: Sight,
    pub source_of_outputs: Sight,
    /// The rows whose final states are wanted.
    pub outputs: Vec<usize>,
    /// Sorted.
    pub early_outputs: Vec<EarlyRead>,
}

impl Lowered<'_> {
    pub fn own_tokens(&self, window: Option<usize>) -> &OwnTokens {
        self.own.iter().find(|own| own.window == window).expect("rows are lowered for each window of their stack")
    }
}
