//! LoRA adapters: their files, what they do to each matrix, and binding one to a model.

mod binding;
mod changes;
mod file;
mod trained_tokens;

pub(crate) use changes::Update;
pub use changes::{Adapter, Adapters};
pub use file::AdapterFile;
