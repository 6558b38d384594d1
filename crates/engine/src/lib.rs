//! A loaded model with its adapters and settings. Rows go in, and records come out.
//!
//! ```
//! use runner_engine::{Engine, Event, ModelFile, Row};
//!
//! # fn main() -> Result<(), runner_engine::Error> {
//! // For a file or a folder: Engine::builder("model.gguf").adapter("support", "my-peft-folder/").load()?
//! let name = "google/flan-t5-small@0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab";
//! let engine = Engine::builder_for(ModelFile::from_hub(name, None, &Default::default())?).load()?;
//!
//! let row = Row::text("translate English to German: The house is wonderful.").temperature(0.0).max_tokens(64);
//! let record = engine.complete(row.clone())?;
//! assert_eq!(record.text, "Das Haus ist schön.");
//!
//! let mut streamed = String::new();
//! for event in engine.submit(row)? {
//!     if let Event::Text(text) = event {
//!         streamed += &text;
//!     }
//! }
//! assert_eq!(streamed, record.text);
//! # Ok(())
//! # }
//! ```
//!
//! The engine prints nothing, reads no flag, installs no signal handler and never exits. Notes and progress go to an
//! [`Observer`]. A program that renders chat templates which it does not trust should make [`TemplateAllocator`] its
//! global allocator; without it, their memory has no limit.

mod adapters;
mod benchmark;
mod builder;
mod conversation;
mod engine;
mod error;
mod estimate;
mod guess_table;
mod hash;
mod input;
mod json_row;
mod loaded;
mod memory;
mod merge;
mod other_names;
mod placement;
mod plan;
mod prepare;
mod record;
mod row;
mod saved;
mod settings;
mod sources;
mod startup;
mod stream;
mod tool_text;
mod variant;
mod worker;

pub use adapters::Adapter;
pub use benchmark::{PassTime, Speeds, Workload};
pub use builder::Builder;
pub use decode::{Finish, PromptCacheFile};
pub use engine::Engine;
pub use error::Error;
pub use estimate::{Estimate, ResultSize};
pub use graph::{CacheType, Precision, Token};
pub use hub::{Access, Observer, Progress, Task};
pub use json_row::{JsonRow, NamedAdapter};
pub use kernels::ARITHMETIC_VERSION;
pub use memory::show as show_memory;
pub use merge::plan_merge;
pub use placement::DeviceChoice;
pub use plan::Prepared;
pub use record::{Alternative, Candidate, Continued, Record, Timings};
pub use row::{AdapterChoice, AdapterRef, Prompt, Row};
pub use settings::{
    Bias, Dola, Lookahead, Message, Origin, PartialSettings, Preset, Reasoning, Setting, SettingLayers, Settings, Spec,
    Spelled, Stages, Stopping,
};
pub use sources::{Location, ModelFile, as_hub_id, checkpoints_in, files_at, write_plan};
pub use stream::{Event, Listener, Running, Stream};
pub use text::TemplateAllocator;
