//! Why a file or a row cannot be used.

/// Why a file or a row cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Template(#[from] text::Error),
    #[error(transparent)]
    Row(#[from] engine::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub(crate) fn refusal<T>(problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Input(problem.into()))
}
