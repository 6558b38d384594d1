//! Why calibrating fails.

/// Why a model cannot be calibrated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("the inputs of {0} are not finite: the weights before it are damaged, or a value overflowed")]
    NotFinite(String),
    #[error("a temporary file cannot be written: {0}")]
    Scratch(#[from] std::io::Error),
    #[error(transparent)]
    Graph(#[from] graph::Error),
    #[error(transparent)]
    Gguf(#[from] gguf::Error),
}
