//! From what people name (a file, a folder, a hub id) to an open GGUF, converting where needed.

mod adapter_file;
mod conversions;
mod location;
mod model_file;
mod stamp;

pub use adapter_file::checkpoints_in;
pub(crate) use adapter_file::{copy_adapter, open_adapter};
pub use conversions::write_plan;
pub use location::{Location, as_hub_id, files_at};
pub use model_file::ModelFile;
