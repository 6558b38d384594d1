//! The groups of flags that commands share, and what they make for the libraries.

mod adapters;
pub mod compat;
mod model;
mod prompt;
mod rope;
mod rows;
mod run;
mod saved;
mod settings;
mod setup;
mod source;
mod template;
pub mod variation;

pub use adapters::AdapterArgs;
pub use model::{ModelArgs, Parallel};
pub use prompt::PromptArgs;
pub use rows::{ReadingArgs, listed_labels};
pub use run::RunArgs;
pub use settings::SettingArgs;
pub use setup::SetupArgs;
pub use source::{SourceArgs, from_variable};
pub use template::TemplateArgs;
