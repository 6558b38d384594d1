//! What all requests share.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use engine::{Engine, Observer};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::Options;
use crate::adapters::Adapters;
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
    /// A permit for each row that may run or wait, and one for each byte of the bodies in memory.
    pub rows: Arc<Semaphore>,
    pub body_bytes: Arc<Semaphore>,
}

impl State {
    /// The names and scales of the adapters for a request with this `model` and `lora`.
    pub fn choose(&self, model: Option<&str>, lora: Option<Value>) -> Result<Vec<(String, f32)>, Refusal> {
        self.adapters.choose(model.filter(|name| !self.is_base(name)), lora)
    }

    pub fn is_base(&self, name: &str) -> bool {
        self.options.aliases.iter().any(|alias| alias == name)
    }
}

/// Runs `work` where it holds up no connection.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let bug = |error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("this is a bug in runner: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(bug)?
}
