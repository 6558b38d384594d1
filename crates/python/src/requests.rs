//! What Python asks for, as the JSON that it sends.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use engine::{DeviceChoice, Error};
use jobs::{ModelSource, Reading, Setup};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::errors::Failure;
use crate::waiting::Mailbox;

pub type Keys = Map<String, Value>;

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Failure> {
    ggml::check_cpu().map_err(|error| Failure::new("InternalError", error))?;
    text::json::parse(json.as_bytes()).map_err(|error| {
        let problem = error.to_string();
        Failure::new(
            "UsageError",
            format!("an argument is wrong: {}", problem.split(" at line ").next().unwrap_or_default()),
        )
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetupRequest {
    model: Option<String>,
    /// Each is laid over those before it.
    layers: Vec<Keys>,
    pub threads: Option<usize>,
    parallel: Option<usize>,
    precise: bool,
    device: Option<String>,
    offline: bool,
    hf_token: Option<String>,
}

impl SetupRequest {
    pub fn setup(self, mailbox: &Mailbox) -> Result<Setup, Error> {
        let Self { model, layers, threads, parallel, precise, device, offline, hf_token } = self;
        if threads == Some(0) || parallel.is_some_and(|rows| !(1..=4096).contains(&rows)) {
            return Err(Error::setting("{threads} must be at least 1, and {parallel} from 1 to 4096"));
        }
        let mut setup = Setup::default();
        setup.model = model.map(source_of);
        setup.access.observer = Arc::new(mailbox.clone());
        (setup.access.offline, setup.access.token) = (offline, hf_token);
        let is_cancelled = mailbox.is_cancelled.clone();
        setup.configure = Arc::new(move |builder| {
            let mut builder = builder.precise(precise).interrupt(is_cancelled.clone());
            builder = threads.into_iter().fold(builder, engine::Builder::threads);
            builder = parallel.into_iter().fold(builder, engine::Builder::parallel);
            match device.clone() {
                Some(name) if name.eq_ignore_ascii_case("none") => builder.gpu(DeviceChoice::None, 0),
                Some(name) => builder.gpu(DeviceChoice::Named(name), usize::MAX),
                None => builder,
            }
        });
        layers.into_iter().try_fold(setup, Setup::with_keys)
    }
}

fn source_of(name: String) -> ModelSource {
    let without_type = name.split(':').next().unwrap_or_default();
    match engine::as_hub_id(Path::new(without_type)).filter(|_| !Path::new(&name).exists()) {
        Some(_) => ModelSource::Hub { name, file: None },
        None => ModelSource::Path(name.into()),
    }
}

/// Where rows are, and how prompts are made of them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowsRequest {
    pub path: Option<PathBuf>,
    pub template: Option<String>,
    encoding: Option<String>,
    split: Option<String>,
}

impl RowsRequest {
    pub fn reading(&self) -> Reading {
        let mut reading = Reading::default();
        (reading.encoding, reading.split) = (self.encoding.clone(), self.split.clone());
        reading
    }
}
