//! Everything that can differ between two generations with one loaded model.

mod check;
mod define;
mod json;
mod layers;
mod list;
mod message;
mod preset;
mod request;
mod rules;
mod scoring;
mod values;

pub use layers::{Origin, SettingLayers};
pub use list::{PartialSettings, Setting, Settings};
pub use message::Message;
pub use values::{Bias, Dola, Lookahead, Preset, Reasoning, Spec, Spelled, Stages, Stopping};
