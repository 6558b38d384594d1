//! What a checkpoint's config.json becomes in GGUF.

use gguf::{Metadata, Value};

use super::config_json::ConfigJson;
use crate::Error;

const MAX_VOCABULARY: usize = 1 << 21;

/// What a checkpoint's config.json says, in GGUF's terms.
#[non_exhaustive]
pub struct Checkpoint {
    /// The architecture and its settings. Stored outputs hold a hash of these, so their order must not change.
    pub metadata: Metadata,
    /// The number of rows of the embeddings.
    pub vocabulary: usize,
    /// Whether the output head is the embeddings.
    pub is_tied: bool,
    /// Llama 3's scaling, as a divisor for each rotary frequency.
    pub rope_divisors: Option<Vec<f32>>,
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
        Ok(Self { metadata, vocabulary, is_tied: false, rope_divisors: None, architecture })
    }

    /// Stores a setting, which `Loader::setting` gives back under the same `key`.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{}.{key}", self.architecture), value);
    }

    /// Copies whole numbers: GGUF's key, transformers' key, and the default if it has one.
    pub(super) fn copy(&mut self, json: &ConfigJson, keys: &[(&str, &str, Option<u32>)]) -> Result<(), Error> {
        for &(ours, theirs, default) in keys {
            match json.get(theirs)?.or(default) {
                Some(number) => self.set(ours, number),
                None => self.set(ours, json.require::<u32>(theirs)?),
            }
        }
        Ok(())
    }
}
