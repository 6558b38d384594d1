use std::path::PathBuf;

/// Why a GGUF file cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("this is not a GGUF file: {0}")]
    NotGguf(&'static str),
    #[error("GGUF version {0} is not supported (2 and 3 are); convert the model again")]
    Version(u32),
    #[error("the file is cut off inside its header, at {size} bytes; download it again")]
    CutHeader { size: usize },
    #[error("the file is cut off: it has {size} bytes and should have {expected}; download it again")]
    CutData { size: usize, expected: usize },
    #[error("the file is damaged: {0}; download or convert it again")]
    Damaged(String),
    #[error("{what} is {found}, above the limit of {limit}; the file is probably damaged")]
    Limit { what: &'static str, found: u64, limit: usize },
    #[error("the metadata key {0} is missing; convert the model again")]
    MissingKey(String),
    #[error("the metadata key {key} should be {expected}, but is {found}")]
    WrongType { key: String, expected: &'static str, found: String },
    #[error("part {} of this split model cannot be read: {problem}", path.display())]
    Part { path: PathBuf, problem: Box<Error> },
    #[error("{0}")]
    Split(String),
}
