//! What all requests share.

use std::sync::{Arc, Mutex};

use engine::{AdapterChoice, Engine, Observer};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::Options;
use crate::adapters::Adapters;
use crate::budget::Budget;
use crate::lanes::Lanes;
use crate::metrics::Metrics;
use crate::refusal::Refusal;

pub(crate) struct State {
    pub engine: Engine,
    pub options: Options,
    pub observer: Arc<dyn Observer>,
    pub is_on_loopback: bool,
    pub started: u64,
    pub adapters: Adapters,
    /// Held while an adapter is loaded or unloaded, so that the engine and the list agree.
    pub changing_adapters: Mutex<()>,
    pub metrics: Metrics,
    pub lanes: Lanes,
    /// The rows that may run or wait, and the bytes that they and their responses may hold outside the engine.
    pub places: Budget,
    pub memory: Budget,
    /// A permit for each byte of the bodies in memory.
    pub body_bytes: Arc<Semaphore>,
}

impl State {
    /// The names and scales of the adapters for a request with this `model` and `lora`.
    pub fn choose(&self, model: Option<&str>, lora: Option<Value>) -> Result<Vec<(String, f32)>, Refusal> {
        self.adapters.choose(model.filter(|name| !self.is_base(name)), lora)
    }

    /// Those adapters as they are now. A request takes them once, so that a reload cannot give it two versions.
    pub fn open(&self, chosen: &[(String, f32)]) -> Result<Vec<AdapterChoice>, Refusal> {
        let open = |(name, scale): &(String, f32)| {
            Ok(AdapterChoice { adapter: self.engine.adapter(name)?.into(), scale: *scale })
        };
        chosen.iter().map(open).collect()
    }

    pub fn is_base(&self, name: &str) -> bool {
        self.options.aliases.iter().any(|alias| alias == name)
    }
}
