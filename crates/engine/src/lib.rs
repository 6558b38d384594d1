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
mod builder;
mod engine;
mod error;
mod loading;
mod message;
mod rows;
mod running;
mod settings;
mod sources;

pub use adapters::adapter::Adapter;
pub use adapters::store::NamedAdapter;
pub use builder::Builder;
pub use decode::{Finish, PromptCacheFile};
pub use engine::Engine;
pub use error::Error;
pub use graph::{CacheType, Pooling, Purpose, Token};
pub use hub::Access;
pub use kernels::ARITHMETIC_VERSION;
pub use loading::memory::{cores, show as show_memory};
pub use loading::merge::plan_merge;
pub use message::Message;
pub use progress::{Observer, Progress, Task};
pub use rows::estimate::{Estimate, ResultSize};
pub use rows::failure::Failure;
pub use rows::head_result::{Entity, Label};
pub use rows::json_row::JsonRow;
pub use rows::prepared::Prepared;
pub use rows::record::{Alternative, Candidate, Continued, Record, Timings};
pub use rows::row::{AdapterChoice, AdapterRef, Prompt, Row, Scaled};
pub use running::benchmark::{PassTime, Speeds, Workload};
pub use running::placement::DeviceChoice;
pub use running::stream::{Event, Listener, Running, Step, Stream};
pub use settings::declaration::{Declaration, Form};
pub use settings::layers::{Origin, SettingLayers};
pub use settings::list::{PartialSettings, Setting, Settings};
pub use settings::values::{Bias, Dola, Effort, Lookahead, Preset, Reasoning, Spec, Stages, Stopping, WithText};
pub use sources::adapter_file::checkpoints_in;
pub use sources::conversions::write_plan;
pub use sources::location::{Location, as_hub_id, files_at};
pub use sources::model_file::ModelFile;
pub use sources::overrides::{Overrides, Rope};
pub use text::TemplateAllocator;
pub use text::reply::{Call, Delta, Reply};
