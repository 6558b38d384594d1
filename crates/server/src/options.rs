//! What a server is told when it starts.

use std::path::PathBuf;
use std::time::Duration;

/// An adapter that is loaded at the start.
#[derive(Clone, Debug)]
pub struct ServedAdapter {
    /// What a request's `model` calls it.
    pub name: String,
    /// A GGUF file, a PEFT folder or a hub id.
    pub path: PathBuf,
    /// Its strength in requests that choose no adapter; 0 leaves it out.
    pub default_scale: f32,
}

/// How a server behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What requests call the base model. There is at least one name.
    pub aliases: Vec<String>,
    /// A request's `lora` knows these by their places here.
    pub adapters: Vec<ServedAdapter>,
    /// The folder from inside which requests may load and unload adapters.
    pub adapter_folder: Option<PathBuf>,
    /// If there are any, a request needs one.
    pub keys: Vec<String>,
    /// The origins whose pages may call it; `*` is any.
    pub origins: Vec<String>,
    /// On loopback, the names beside `localhost` that a request's `Host` may have.
    pub hosts: Vec<String>,
    /// The most rows that run or wait. A request has one for each choice.
    pub max_rows: usize,
    /// The largest body of a request.
    pub max_body_bytes: usize,
    /// How long a client may take to send a request's head, to send its body, or to read more of a response.
    pub timeout: Duration,
}

impl Options {
    /// The defaults, for a model that is called `name`.
    pub fn new(name: &str) -> Self {
        Self {
            aliases: vec![name.into()],
            adapters: Vec::new(),
            adapter_folder: None,
            keys: Vec::new(),
            origins: Vec::new(),
            hosts: Vec::new(),
            max_rows: 288,
            max_body_bytes: 8 << 20,
            timeout: Duration::from_secs(30),
        }
    }
}
