//! The tokens that a request has taken.

/// The tokens of a request.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Those of its prompts.
    pub prompt: usize,
    /// Those among them that an earlier request had computed.
    pub cached: usize,
    /// Those of its outputs.
    pub output: usize,
    /// Those among them that are thinking.
    pub reasoning: usize,
}
