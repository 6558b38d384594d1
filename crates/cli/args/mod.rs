//! The groups of flags that commands share, and what they make for the engine.

pub mod compat;
mod model;
mod prompt;
mod rope;
mod run;
mod settings;
mod source;

pub use model::ModelArgs;
pub use prompt::PromptArgs;
pub use run::{RunArgs, Setup, Shard};
pub use source::SourceArgs;
