//! What a checkpoint's config.json becomes in GGUF.

use gguf::{Metadata, Scalar, Value};

use super::config_json::ConfigJson;
use crate::Error;
use crate::layers::{ACTIVATION_KEY, stored_activation};

const MAX_VOCABULARY: usize = 1 << 21;

/// What a checkpoint's config.json says, in GGUF's terms.
#[non_exhaustive]
pub struct Checkpoint {
    /// The architecture and its settings. Stored outputs hold a hash of these, so a released family's must not change.
    pub metadata: Metadata,
    /// The number of rows of the embeddings.
    pub vocabulary: usize,
    /// Whether the output head is the embeddings.
    pub is_tied: bool,
    /// The names and values of the vectors that GGUF holds as tensors, such as a divisor for each rotary frequency.
    pub tensors: Vec<(&'static str, Vec<f32>)>,
    /// Whether the language model is part of one with a vision or audio tower.
    pub(super) has_towers: bool,
    architecture: &'static str,
}

impl Checkpoint {
    pub(super) fn new(architecture: &'static str, json: &ConfigJson) -> Result<Self, Error> {
        let vocabulary = json.require("vocab_size")?;
        if vocabulary > MAX_VOCABULARY {
            return Err(Error::Config(format!("vocab_size is {vocabulary}, above the limit of {MAX_VOCABULARY}")));
        }
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", architecture);
        let is_tied = json.get("tie_word_embeddings")?.unwrap_or(false);
        Ok(Self { metadata, vocabulary, is_tied, tensors: Vec::new(), has_towers: false, architecture })
    }

    /// Stores a setting, which `Loader::setting` gives back under the same `key`.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{}.{key}", self.architecture), value);
    }

    /// Stores a flag for each block, which `Loader::setting_in_block` gives back.
    pub(super) fn set_flags(&mut self, key: &str, flags: &[bool]) {
        self.set(key, Value::Scalars(Scalar::Bool, flags.iter().map(|&flag| flag.into()).collect()));
    }

    /// `suffix` follows the keys, as in `Heads::load`.
    pub(super) fn set_head_size(&mut self, suffix: &str, size: u32) {
        self.set(&format!("attention.key_length{suffix}"), size);
        self.set(&format!("attention.value_length{suffix}"), size);
    }

    /// Copies whole numbers, each given by GGUF's key and transformers' key.
    pub(super) fn copy(&mut self, json: &ConfigJson, keys: &[(&str, &str)]) -> Result<(), Error> {
        for &(ours, theirs) in keys {
            self.set(ours, json.require::<u32>(theirs)?);
        }
        Ok(())
    }

    /// Copies the activation that `key` names.
    pub(super) fn copy_activation(&mut self, json: &ConfigJson, key: &str) -> Result<(), Error> {
        let name = stored_activation(json.require(key)?).ok_or_else(|| json.unsupported(key))?;
        self.set(ACTIVATION_KEY, name);
        Ok(())
    }
}
