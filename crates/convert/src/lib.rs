//! Hugging Face models and PEFT adapters to GGUF, and GGUF to another type.
//!
//! Everything is checked while a [`Plan`] is made. Writing it then takes one tensor of memory at a time.

mod adapter;
mod arranged;
mod checkpoint;
mod config;
mod folder;
mod generation;
mod head;
mod importance;
mod json;
mod layout;
mod llama_cpp;
mod mix;
mod mlx;
mod model;
mod names;
mod out_type;
mod plan;
mod sources;
mod tokenizer;

use std::path::PathBuf;

pub use adapter::{Base, base_model_name, base_model_revision, check_adapter_config, plan_adapter};
pub use folder::{ADAPTER_WEIGHTS, MODEL_WEIGHTS, OLDER_TOKENIZER_FILES, SETTINGS_FILES};
pub use head::files_of_modules;
pub use importance::Importance;
pub use model::{
    check_model_config, plan_balanced, plan_informed, plan_merged, plan_model, plan_model_for_runner,
    plan_requantization,
};
pub use out_type::OutType;
pub use plan::{Plan, Stretch};
pub use sources::files_of;

/// Why a conversion failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("the tensor {name} {problem}")]
    Tensor { name: String, problem: String },
    #[error(transparent)]
    Gguf(#[from] gguf::Error),
    #[error(transparent)]
    Tokenizer(#[from] text::Error),
    #[error("the output cannot be written: {0}")]
    Write(std::io::Error),
    #[error("interrupted")]
    Interrupted,
    #[error("the base model's architecture {0:?} is not supported")]
    Architecture(String),
}

impl Error {
    fn file(path: impl Into<PathBuf>, problem: impl ToString) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }

    fn tensor(name: &str, problem: impl ToString) -> Self {
        Self::Tensor { name: name.into(), problem: problem.to_string() }
    }
}
