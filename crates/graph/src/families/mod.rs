//! The families of models that runner knows. A new one is a file, and its entry here.

mod checkpoint;
mod config_json;
mod family;
mod rope_config;

pub use checkpoint::Checkpoint;
pub use config_json::ConfigJson;
pub use family::Family;

mod llama;
mod qwen;
mod t5;

const FAMILIES: &[Family] = &[llama::LLAMA, qwen::QWEN2, qwen::QWEN3, t5::T5];

impl Family {
    /// Every family that can be converted and run.
    pub fn all() -> &'static [Self] {
        FAMILIES
    }

    /// The family of a GGUF file whose `general.architecture` is this.
    pub fn of_architecture(architecture: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.architecture == architecture)
    }

    /// The family of a checkpoint whose config.json has this `model_type`.
    pub fn of_model_type(model_type: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.model_types.contains(&model_type))
    }
}
