//! Why a file is not written.

use std::path::PathBuf;

/// Why a file is not written. Whatever was there is left as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("{} is one of the inputs; write to another file", .0.display())]
    Input(PathBuf),
    #[error("{} is named for two outputs; each needs a file of its own", .0.display())]
    Twice(PathBuf),
    #[error("{} exists and is not {kind}, so it is not replaced; write to another file, or remove it", path.display())]
    OtherKind { path: PathBuf, kind: &'static str },
    #[error("{} is named for a format that it would not have, because it is {kind}; {advice}", path.display())]
    Name { path: PathBuf, kind: &'static str, advice: &'static str },
    #[error("{} cannot be written: {cause}", path.display())]
    Write { path: PathBuf, cause: std::io::Error },
}
