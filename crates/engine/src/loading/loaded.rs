//! What all of an engine's handles share, and the choice of a row's adapters from it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use decode::Request;
use gguf::Gguf;
use graph::{Adapters, Token};
use hub::Access;
use serde_json::{Map, Value, json};

use crate::adapters::adapter::Adapter;
use crate::adapters::store::AdapterStore;
use crate::error::Error;
use crate::loading::variant::{Variant, lock, needs_variant};
use crate::rows::row::{AdapterChoice, AdapterRef};
use crate::settings::layers::SettingLayers;

pub(crate) struct Loaded {
    pub file: Arc<Gguf>,
    pub base: Arc<Variant>,
    pub access: Access,
    pub settings: SettingLayers,
    pub store: Mutex<AdapterStore>,
    /// For rows that choose none.
    pub default_adapters: Vec<AdapterChoice>,
    /// What a record's settings say of the model.
    pub description: Map<String, Value>,
    pub records_hashes: bool,
    pub has_prompt_cache: bool,
    pub capacity: Capacity,
    /// Bytes that a shared engine has left to its caller.
    pub spare_memory: usize,
    /// The most rows that run at once.
    pub parallel: usize,
    pub load_time: Duration,
}

/// What an engine has for its rows.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    /// The most bytes that one row may hold while it runs.
    pub memory: usize,
    /// Of the KV cache.
    pub bytes_per_token: usize,
    /// Whether it serves callers that must not hold each other up.
    pub is_shared: bool,
}

/// A row's adapters, ready to use.
pub(crate) struct Chosen {
    pub variant: Arc<Variant>,
    pub adapters: Adapters,
    /// Of their contents and scales, if there is a prompt cache.
    pub hash: Option<u64>,
    /// What its record says of them.
    pub description: Value,
}

impl Chosen {
    /// A request that runs `prompt` with them, and generates nothing yet.
    pub fn request(&self, prompt: Vec<Token>) -> Request {
        let mut request = Request::new(prompt, 0, &[]);
        let Variant { model, tokenizer, .. } = &*self.variant;
        request.variant = Some(decode::Variant { model: model.clone(), tokenizer: tokenizer.clone() });
        request.adapters = self.adapters.clone();
        request.adapters_hash = self.hash;
        request
    }
}

pub(crate) fn hash_of_adapters<'a>(scaled: impl Iterator<Item = (&'a Adapter, f32)>) -> Result<u64, Error> {
    let mut all = Vec::new();
    for (adapter, scale) in scaled {
        all.extend(adapter.hash()?.bytes().chain(scale.to_le_bytes()));
    }
    Ok(xxhash_rust::xxh3::xxh3_64(&all))
}

impl Loaded {
    /// `None` is the default adapters.
    pub fn choose(&self, choices: Option<&[AdapterChoice]>) -> Result<Chosen, Error> {
        let choices = choices.unwrap_or(&self.default_adapters);
        let find = |choice: &AdapterChoice| match &choice.adapter {
            AdapterRef::Named(name) => lock(&self.store).named(name),
            AdapterRef::Opened(adapter) => Ok(adapter.clone()),
        };
        let adapters: Vec<_> = choices.iter().map(find).collect::<Result<_, _>>()?;
        let changing: Vec<_> = adapters.iter().filter(|adapter| needs_variant(adapter.file())).collect();
        let variant = Adapter::variant(&changing, &self.base, &self.file)?;

        let mut bound = Vec::new();
        let mut descriptions = Vec::new();
        for (adapter, choice) in adapters.iter().zip(choices) {
            bound.push(adapter.bind(&variant.model, choice.scale, &*self.access.observer)?);
            descriptions.push(self.describe(adapter, choice.scale)?);
        }
        let scaled = adapters.iter().zip(choices.iter().map(|choice| choice.scale));
        let hash = if self.has_prompt_cache { Some(hash_of_adapters(scaled)?) } else { None };
        Ok(Chosen { variant, hash, adapters: bound.into_iter().collect(), description: descriptions.into() })
    }

    fn describe(&self, adapter: &Adapter, scale: f32) -> Result<Value, Error> {
        // Through text, so that 0.1 is not recorded as 0.10000000149.
        let scale = scale.to_string().parse::<f64>().ok();
        let mut description = json!({"path": adapter.path().to_string_lossy(), "scale": scale});
        if self.records_hashes {
            description["hash"] = adapter.hash()?.into();
        }
        Ok(description)
    }
}
