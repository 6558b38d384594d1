//! From what people name (a file, a folder, a hub id) to an open GGUF, converting where needed.

pub(crate) mod adapter_file;
pub(crate) mod conversions;
pub(crate) mod location;
pub(crate) mod model_file;
pub(crate) mod overrides;
mod stamp;
