//! Ways of decoding, and the scheduler that runs any number of them in one forward pass.
//!
//! A strategy adds reads to a batch and consumes their logits. None computes a position or a mask, so all of them
//! work with the cache on or off, alone or in a batch.

mod beam;
mod drafters;
mod request;
mod sampling;
mod scheduler;
mod sequence;
mod strategy;

pub use drafters::{Draft, Drafter, Speculation, Verdict};
pub use request::{Beams, Completion, EarlyStopping, Finish, Output, Request, Timings};
pub use scheduler::{Event, Scheduler};

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Graph(#[from] graph::Error),
    #[error(transparent)]
    Sampler(#[from] sampler::Error),
    #[error("the prompt is empty (0 tokens); give some text")]
    EmptyPrompt,
    #[error("the prompt has {tokens} tokens, and the context holds {context}; shorten it or raise -c")]
    PromptTooLong { tokens: usize, context: usize },
    #[error("{0}")]
    Request(&'static str),
    #[error("this is a bug in runner: {0}")]
    Panic(String),
}
