//! What all requests share.

use std::sync::{Arc, Mutex};

use engine::{Engine, NamedAdapter, Observer};
use tokio::sync::Semaphore;

use crate::Options;
use crate::budget::Budget;
use crate::lanes::Lanes;
use crate::metrics::Metrics;

pub(crate) struct State {
    pub engine: Engine,
    pub options: Options,
    pub observer: Arc<dyn Observer>,
    pub is_on_loopback: bool,
    pub started: u64,
    /// Held while an adapter is loaded or unloaded, so that the checks before it stay true.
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
    pub fn adapter(&self, name: &str) -> Option<NamedAdapter> {
        self.engine.adapters().into_iter().find(|known| known.name == name)
    }

    /// The strength of the adapter called `name` in requests that choose none.
    pub fn default_scale(&self, name: &str) -> f32 {
        self.options.adapters.iter().find(|given| given.name == name).map_or(0.0, |given| given.default_scale)
    }

    pub fn is_base(&self, name: &str) -> bool {
        self.options.aliases.iter().any(|alias| alias == name)
    }
}
