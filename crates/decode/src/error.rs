//! Why a request fails.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    Graph(#[from] graph::Error),
    #[error(transparent)]
    Sampler(#[from] sampler::Error),
    #[error("the prompt is empty (0 tokens); give some text")]
    EmptyPrompt,
    #[error("the prompt has {tokens} tokens, and the context holds {context}")]
    PromptTooLong { tokens: usize, context: usize },
    #[error("speculation with a draft model needs one")]
    NoDraftModel,
    #[error("{0}")]
    Request(&'static str),
    #[error("this is a bug in runner: {0}")]
    Panic(String),
}

/// A token counts as cached only once its pass is over, so a panic leaves the session as it was.
pub(crate) fn catching_panics<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Panic(message.unwrap_or("a panic").into()))
    })
}
