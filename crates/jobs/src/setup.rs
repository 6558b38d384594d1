//! What a job runs: a model with its adapters and settings, of which nothing has been opened yet.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use engine::{Access, Builder, Engine, Error, ModelFile, Overrides, Scaled, SettingLayers};
use serde_json::{Map, Value};

use crate::errors::Result;
use crate::shared_keys::SharedKeys;

/// Where a model comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelSource {
    /// A GGUF file, or a folder that transformers saved.
    Path(PathBuf),
    /// A repository on the hub.
    Hub {
        /// `OWNER/REPO[@REVISION][:TYPE]`
        name: String,
        /// The GGUF file to take from it.
        file: Option<String>,
    },
    /// The model that this PEFT folder or repository says that it was trained on.
    BaseOf(PathBuf),
}

impl fmt::Display for ModelSource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(out),
            Self::Hub { name, .. } => name.fmt(out),
            Self::BaseOf(_) => out.write_str("the base model"),
        }
    }
}

/// A model with its adapters and settings.
#[derive(Clone)]
#[non_exhaustive]
pub struct Setup {
    /// `None` is the base of the first adapter.
    pub model: Option<ModelSource>,
    /// For the rows that choose none.
    pub adapters: Vec<Scaled<PathBuf>>,
    /// What lies under each row's own settings.
    pub settings: SettingLayers,
    /// Changes to the model's metadata.
    pub overrides: Overrides,
    /// How the hub may be used, and who hears of notes and progress.
    pub access: Access,
    /// Sets whatever else the engine needs, such as its threads.
    pub configure: Arc<dyn Fn(Builder) -> Builder + Send + Sync>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            model: None,
            adapters: Vec::new(),
            settings: SettingLayers::default(),
            overrides: Overrides::default(),
            access: Access::default(),
            configure: Arc::new(|builder| builder),
        }
    }
}

impl Setup {
    /// A GGUF file or a folder, with no adapters and the default settings.
    pub fn new(model: impl Into<PathBuf>) -> Self {
        Self { model: Some(ModelSource::Path(model.into())), ..Self::default() }
    }

    /// Adds a GGUF adapter, a PEFT folder or a hub id, as it was trained.
    #[must_use]
    pub fn adapter(mut self, adapter: impl Into<PathBuf>) -> Self {
        self.adapters.push(Scaled { adapter: adapter.into(), scale: 1.0 });
        self
    }

    /// Lays settings and `lora` over its own, as the keys of a row.
    pub fn with_keys(mut self, keys: Map<String, Value>) -> Result<Self> {
        let keys = SharedKeys::new(keys, Vec::new(), &self.access)?;
        self.settings = keys.laid_over(&self.settings)?;
        self.adapters = keys.adapters.unwrap_or(self.adapters);
        Ok(self)
    }

    /// Where its model comes from.
    pub fn source(&self) -> Result<ModelSource> {
        let base = || Some(ModelSource::BaseOf(self.adapters.first()?.adapter.clone()));
        let absent = || Error::setting("no model was given; use {model} FILE or {hf_repo} OWNER/REPO");
        self.model.clone().or_else(base).ok_or_else(absent)
    }

    /// This, on the model of `first` if it has neither a model nor an adapter that names one.
    pub(crate) fn or_model_of(mut self, first: &Self) -> Self {
        self.model = self.source().or_else(|_| first.source()).ok();
        self
    }

    /// Opens its model's file to be looked at, whatever its architecture is.
    pub fn open_file(&self) -> Result<ModelFile> {
        self.open(true)
    }

    fn open(&self, is_any_architecture: bool) -> Result<ModelFile> {
        let from_hub = if is_any_architecture { ModelFile::any_from_hub } else { ModelFile::from_hub };
        let mut file = match self.source()? {
            ModelSource::Path(path) => ModelFile::open(&path, &self.access),
            ModelSource::Hub { name, file } => from_hub(&name, file.as_deref(), &self.access),
            ModelSource::BaseOf(adapter) => ModelFile::base_of(&adapter, &self.access),
        }?;
        self.overrides.apply(&mut file, &*self.access.observer)?;
        Ok(file)
    }

    /// Opens its model's file, and says how to load it.
    pub fn builder(&self) -> Result<Builder> {
        let file = self.open(self.overrides.rename_architecture())?;
        let mut builder = Engine::builder_for(file).access(self.access.clone()).settings(self.settings.clone());
        for Scaled { adapter, scale } in &self.adapters {
            builder = builder.default_adapter(adapter, *scale);
        }
        Ok((self.configure)(builder))
    }

    /// Loads it.
    pub fn load(&self) -> Result<Engine> {
        self.builder()?.load()
    }
}
