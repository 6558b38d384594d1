//! The groups of flags that commands share, and what they make for the engine.

mod adapters;
pub mod compat;
mod model;
mod prompt;
mod rope;
mod run;
mod saved;
mod settings;
mod source;
mod template;
pub mod variation;

pub use adapters::{AdapterArgs, ScaledAdapter};
pub use model::ModelArgs;
pub use prompt::PromptArgs;
pub use run::{RunArgs, Setup, Shard};
pub use source::SourceArgs;
pub use template::TemplateArgs;
