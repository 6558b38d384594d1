//! Why the engine fails.

use std::path::PathBuf;
use std::sync::Arc;

use graph::Family;

use crate::message::Message;
use crate::settings::list::Setting;

/// Why a model, an adapter, a row or a job cannot be used.
///
/// Its text calls settings by their [names](Setting::name). [`Error::spelled`] calls them otherwise, and adds advice.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    /// A setting is out of its range, or has no meaning beside another.
    #[error("{0}")]
    Setting(Message),
    /// The row does not fit in the context or in memory. The message names the settings that would help.
    #[error("{0}")]
    Limit(Message),
    /// An argument is wrong whatever the files hold.
    #[error("{0}")]
    Argument(String),
    /// A row, or something that a file holds, cannot be used.
    #[error("{0}")]
    Input(String),
    /// The same, with the settings that would help.
    #[error("{0}")]
    Refused(Message),
    /// What was being done, and what went wrong there.
    #[error("{context}: {cause}")]
    Context { context: Message, cause: Box<Error> },
    /// The key of a row, or the field of a request, that is to blame.
    #[error("{cause}")]
    Key { key: String, cause: Box<Error> },
    #[error("interrupted")]
    Interrupted,
    #[error("the model {name} cannot be loaded: {cause}")]
    Model { name: String, cause: Box<Error> },
    #[error("the draft model {} cannot be used: {cause}", path.display())]
    DraftModel { path: PathBuf, cause: Box<Error> },
    #[error("the adapter {} cannot be used: {cause}", path.display())]
    Adapter { path: PathBuf, cause: Box<Error> },
    #[error(
        "the tokenizer cannot tell {0:?} from {1:?}, so neither can be chosen over the other; spell one differently"
    )]
    SameTokens(String, String),
    #[error("no adapter called {0:?} is loaded")]
    UnknownAdapter(String),
    #[error("the adapter takes {needed} bytes, and {left} are left of the budget for adapters; unload another")]
    AdapterMemory { needed: usize, left: usize },
    /// A whole pass failed, and with it every row that was running or waiting.
    #[error("{0}")]
    Pass(Arc<decode::Error>),
    #[error("this is a bug in runner: the engine's thread has stopped")]
    Stopped,
    #[error(transparent)]
    Decode(#[from] decode::Error),
    #[error(transparent)]
    Graph(#[from] graph::Error),
    #[error(transparent)]
    Sampler(#[from] sampler::Error),
    #[error(transparent)]
    Text(#[from] text::Error),
    #[error(transparent)]
    Gguf(#[from] gguf::Error),
    #[error(transparent)]
    Convert(#[from] convert::Error),
    #[error(transparent)]
    Hub(#[from] hub::Error),
    #[error(transparent)]
    File(#[from] files::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// An [`Error::Setting`] from a [template](Message::new).
    pub fn setting(template: &'static str) -> Self {
        Self::Setting(Message::new(template))
    }

    pub(crate) fn unknown_architecture(name: String) -> Self {
        let mut known: Vec<_> = Family::all().iter().map(Family::architecture).collect();
        known.dedup();
        Self::Input(format!("{}; runner runs {}", graph::Error::Architecture(name), known.join(", ")))
    }

    /// An [`Error::Refused`] that says `problem`, and then a [template](Message::new) of `advice`.
    pub fn advising(problem: impl ToString, advice: &'static str) -> Self {
        Self::Refused(Message::plain(problem).and("; ").and(advice))
    }

    /// This error, as the fault of a row's `key`.
    #[must_use]
    pub fn of_key(self, key: &str) -> Self {
        Self::Key { key: key.into(), cause: self.into() }
    }

    /// The key or the setting that is to blame, if one is.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Key { key, .. } => Some(key),
            Self::Setting(message) | Self::Limit(message) | Self::Refused(message) => {
                message.settings().next().map(Setting::name)
            }
            _ => None,
        }
    }

    /// Its text, with each setting called what `spell` calls it.
    pub fn spelled(&self, spell: impl Fn(Setting) -> String) -> String {
        self.spelled_by(&spell)
    }

    fn spelled_by(&self, spell: &dyn Fn(Setting) -> String) -> String {
        let text = self.to_string();
        match self {
            Self::Setting(message) | Self::Limit(message) | Self::Refused(message) => message.spelled(spell),
            Self::Context { context, cause } => format!("{}: {}", context.spelled(spell), cause.spelled_by(spell)),
            Self::Model { cause, .. } | Self::DraftModel { cause, .. } | Self::Adapter { cause, .. } => {
                text.strip_suffix(&cause.to_string()).unwrap_or_default().to_owned() + &cause.spelled_by(spell)
            }
            Self::Key { cause, .. } => cause.spelled_by(spell),
            _ => Message::plain(text).and(self.advice()).spelled(spell),
        }
    }

    /// For the errors of lower crates, which know nothing of settings.
    fn advice(&self) -> &'static str {
        match self {
            Self::Graph(error) => advice_for_graph(error),
            Self::Decode(error) => advice_for_request(error),
            Self::Pass(error) => advice_for_request(error),
            Self::Text(text::Error::PreTokenizer { .. }) => {
                ". If you know the right one, give {override_kv} tokenizer.ggml.pre=str:NAME"
            }
            _ => "",
        }
    }

    /// Whether it ended every row that was running, through no fault of theirs.
    pub fn is_of_whole_pass(&self) -> bool {
        matches!(self, Self::Pass(_) | Self::Stopped)
    }

    /// Whether a row met a fault of the model, the machine or runner, and none of its own.
    pub fn is_internal(&self) -> bool {
        let is_not_finite = matches!(self, Self::Decode(decode::Error::Graph(graph::Error::NotFinite)));
        is_not_finite || self.is_of_whole_pass() || matches!(self, Self::Decode(decode::Error::Panic(_)))
    }

    /// Whether something does not fit in the context or in memory.
    pub fn is_beyond_a_limit(&self) -> bool {
        matches!(self, Self::Limit(_) | Self::AdapterMemory { .. } | Self::Decode(decode::Error::PromptTooLong { .. }))
    }

    /// Whether the caller asked for something that has no meaning, as opposed to something that failed.
    pub fn is_wrong_usage(&self) -> bool {
        match self {
            Self::Setting(_) | Self::Argument(_) => true,
            Self::Model { cause, .. } | Self::Context { cause, .. } | Self::Key { cause, .. } => cause.is_wrong_usage(),
            _ => false,
        }
    }
}

fn advice_for_graph(error: &graph::Error) -> &'static str {
    match error {
        graph::Error::AdapterAsModel => "; give it with {lora}, and its base model with {model}",
        graph::Error::ModelAsAdapter => "; give it with {model}",
        graph::Error::NotFinite => " (try {cache_type_k} f32 {cache_type_v} f32)",
        graph::Error::Ggml(ggml::Error::DeviceMemory { .. }) => "; lower {n_gpu_layers}, {ctx_size} or {parallel}",
        graph::Error::Ggml(ggml::Error::GraphMemory) => "; lower {ubatch_size} or {n_gpu_layers}",
        _ => "",
    }
}

fn advice_for_request(error: &decode::Error) -> &'static str {
    match error {
        decode::Error::Graph(error) => advice_for_graph(error),
        decode::Error::PromptTooLong { .. } => "; shorten it or raise {ctx_size}",
        decode::Error::NoDraftModel => "; give {model_draft}",
        _ => "",
    }
}
