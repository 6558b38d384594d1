//! Why fetching fails.

use std::path::PathBuf;

/// Why something could not be fetched or stored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("{0} is not in the cache, and HF_HUB_OFFLINE or offline mode forbids fetching it")]
    Offline(String),
    #[error("{what} cannot be fetched: {cause}")]
    Fetch { what: String, cause: Box<Error> },
    /// The hub did not answer, or not with what was asked for.
    #[error("{0}")]
    Request(String),
    /// The repository lacks what is needed.
    #[error("{0}")]
    Contents(String),
    #[error("choose one of the repository's files with :TYPE or by its name: {}", .0.join(", "))]
    Choice(Vec<String>),
    #[error("{} cannot be written: {cause}", path.display())]
    Write { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    File(#[from] files::Error),
}
