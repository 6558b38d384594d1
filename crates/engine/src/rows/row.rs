//! One thing to generate, to classify or to embed.

use graph::{Purpose, Token};
use serde_json::{Map, Value};

use crate::adapters::adapter::Adapter;
use crate::settings::list::PartialSettings;

/// What the model is given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Prompt {
    /// Text. It is one user's message if the settings ask for a chat.
    Text(String),
    /// A conversation for the chat template: objects with a role and content.
    Messages(Vec<Value>),
    /// Tokens, as they are.
    Tokens(Vec<Token>),
}

/// One of an engine's adapters. Neither kind can make the engine open a file.
#[derive(Clone, Debug)]
pub enum AdapterRef {
    /// The one that is loaded under this name when the row is prepared.
    Named(String),
    /// One from [`Engine::open_adapter`](crate::Engine::open_adapter).
    Opened(Adapter),
}

impl From<&str> for AdapterRef {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}

impl From<Adapter> for AdapterRef {
    fn from(adapter: Adapter) -> Self {
        Self::Opened(adapter)
    }
}

/// An adapter at a strength: a path before it is opened, and an [`AdapterRef`] in a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaled<T> {
    /// Which adapter.
    pub adapter: T,
    /// 1 is as it was trained.
    pub scale: f32,
}

/// An adapter of a row.
pub type AdapterChoice = Scaled<AdapterRef>;

/// One thing to do: a prompt, with the adapters and settings in which it differs from the engine's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// What the model is given.
    pub prompt: Prompt,
    /// In place of the engine's default adapters. An empty list is the model alone.
    pub adapters: Option<Vec<AdapterChoice>>,
    /// Laid over the engine's settings.
    pub settings: PartialSettings,
    /// What the caller needs. A model that gives something else is then an error.
    pub purpose: Option<Purpose>,
    /// The seed if the settings have none. Without either, one is drawn.
    pub fallback_seed: Option<u32>,
    /// Comes back in the record.
    pub id: Value,
    /// Comes back in the record.
    pub meta: Map<String, Value>,
}

impl Row {
    /// A row with the engine's adapters and settings.
    pub fn new(prompt: Prompt) -> Self {
        let settings = PartialSettings::default();
        Self { prompt, adapters: None, settings, purpose: None, fallback_seed: None, id: Value::Null, meta: Map::new() }
    }

    /// The same, for a text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Prompt::Text(text.into()))
    }

    /// Adds an adapter as it was trained.
    #[must_use]
    pub fn adapter(self, adapter: impl Into<AdapterRef>) -> Self {
        self.scaled_adapter(adapter, 1.0)
    }

    /// Adds an adapter at a strength.
    #[must_use]
    pub fn scaled_adapter(mut self, adapter: impl Into<AdapterRef>, scale: f32) -> Self {
        self.adapters.get_or_insert_default().push(AdapterChoice { adapter: adapter.into(), scale });
        self
    }

    /// Sets `text_pair`.
    #[must_use]
    pub fn pair(mut self, text: impl Into<String>) -> Self {
        self.settings.text_pair = Some(Some(text.into()));
        self
    }

    /// Sets `n_predict`.
    #[must_use]
    pub fn max_tokens(mut self, count: u32) -> Self {
        self.settings.n_predict = Some(count.into());
        self
    }

    /// Sets `temp`; 0 is greedy.
    #[must_use]
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.settings.temp = Some(temperature);
        self
    }
}
