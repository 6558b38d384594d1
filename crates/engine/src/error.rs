//! Why the engine fails.

use std::path::PathBuf;

use graph::Family;

use crate::{Message, Setting};

/// Why a model, an adapter or a row cannot be used.
///
/// Its text calls settings by their [names](Setting::name). A front end that calls them otherwise uses [`Error::spelled`].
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
    Pass(String),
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
    pub(crate) fn setting(template: &str) -> Self {
        Self::Setting(Message::new(template))
    }

    pub(crate) fn unknown_architecture(name: String) -> Self {
        let mut known: Vec<_> = Family::all().iter().map(Family::architecture).collect();
        known.dedup();
        Self::Input(format!("{}; runner runs {}", graph::Error::Architecture(name), known.join(", ")))
    }

    /// Its text, with each setting called what `spell` calls it.
    pub fn spelled(&self, spell: impl Fn(Setting) -> String) -> String {
        match self {
            Self::Setting(message) | Self::Limit(message) => message.spelled(spell),
            other => other.to_string(),
        }
    }

    /// Whether a row met a fault of the model, the machine or runner, and none of its own.
    pub fn is_internal(&self) -> bool {
        let is_not_finite = matches!(self, Self::Decode(decode::Error::Graph(graph::Error::NotFinite)));
        is_not_finite || matches!(self, Self::Pass(_) | Self::Stopped | Self::Decode(decode::Error::Panic(_)))
    }

    /// Whether the caller asked for something that has no meaning, as opposed to something that failed.
    pub fn is_wrong_usage(&self) -> bool {
        match self {
            Self::Setting(_) | Self::Argument(_) => true,
            Self::Model { cause, .. } => cause.is_wrong_usage(),
            _ => false,
        }
    }
}
