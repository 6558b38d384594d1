//! A checked reader and a writer for GGUF files. Knows nothing of ggml, or of what a model computes.

mod error;
mod file;
mod mapping;
mod metadata;
pub mod names;
mod parse;
mod tensor;
mod write;

pub use error::Error;
pub use file::Gguf;
pub use mapping::map_file;
pub use metadata::{FromValue, Metadata, Scalar, Strings, Value};
pub use parse::{architecture_in, check_header};
pub use tensor::{Tensor, TensorInfo, TensorType};
pub use write::Writer;

const MAGIC: &[u8; 4] = b"GGUF";
const DEFAULT_ALIGNMENT: usize = 32;
