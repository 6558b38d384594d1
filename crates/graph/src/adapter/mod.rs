//! LoRA adapters: their files, what they do to each matrix, and binding one to a model.

mod binding;
mod changes;
mod file;
mod merging;
mod trained_tokens;

pub(crate) use changes::Update;
pub use changes::{Adapter, Adapters};
pub use file::AdapterFile;
pub use merging::{Merged, MergedTensor};
