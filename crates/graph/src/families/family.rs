//! All that runner knows about a family of models.

use gguf::Metadata;
use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use crate::Error;
use crate::loader::Loader;
use crate::network::Network;

/// A family of models: how its checkpoints become GGUF files, and how those files become networks.
pub struct Family {
    /// Its name under GGUF's `general.architecture`, which is also the prefix of its settings there.
    pub(crate) architecture: &'static str,
    /// Its names under config.json's `model_type`.
    pub(crate) model_types: &'static [&'static str],
    pub(crate) has_encoder: bool,
    /// Which values of a head RoPE rotates together in the GGUF file; `None` without RoPE. transformers pairs the two
    /// halves of a head, so for `Adjacent` the converter reorders the rows of Q and K.
    pub(crate) rope_pairing: Option<Pairing>,
    /// Turns config.json into GGUF's settings. It must refuse any that changes the result and that `build` cannot follow.
    pub(crate) read_config: fn(&ConfigJson, &mut Checkpoint) -> Result<(), Error>,
    /// From a module's path in transformers to its name in GGUF, both without `.weight` or `.bias`.
    pub(crate) tensor_name: fn(&str) -> Option<String>,
    /// Builds the network from a GGUF file's settings and tensors.
    pub(crate) build: fn(&mut Loader) -> Result<Network, Error>,
}

impl Family {
    /// Its name under GGUF's `general.architecture`.
    pub fn architecture(&self) -> &'static str {
        self.architecture
    }

    /// Its names under config.json's `model_type`.
    pub fn model_types(&self) -> &'static [&'static str] {
        self.model_types
    }

    /// Whether the prompt goes to an encoder.
    pub fn has_encoder(&self) -> bool {
        self.has_encoder
    }

    /// Whether it uses RoPE.
    pub fn has_rotary_positions(&self) -> bool {
        self.rope_pairing.is_some()
    }

    /// What a checkpoint with this config.json becomes in GGUF.
    pub fn read_config(&self, json: &ConfigJson) -> Result<Checkpoint, Error> {
        let mut checkpoint = Checkpoint::new(self.architecture, json)?;
        (self.read_config)(json, &mut checkpoint)?;
        Ok(checkpoint)
    }

    /// The GGUF name of one of transformers' modules, both without `.weight`.
    pub fn tensor_name(&self, module: &str) -> Option<String> {
        (self.tensor_name)(module)
    }

    /// If GGUF stores the outputs of the module `name` with rotary partners adjacent, the number of their heads.
    pub fn interleaved_heads(&self, metadata: &Metadata, name: &str) -> Result<Option<usize>, gguf::Error> {
        if self.rope_pairing != Some(Pairing::Adjacent) {
            return Ok(None);
        }
        let queries = metadata.get(&format!("{}.attention.head_count", self.architecture))?;
        let keys = metadata.get(&format!("{}.attention.head_count_kv", self.architecture))?;
        Ok(match name.rsplit('.').next() {
            Some("attn_q") => queries,
            Some("attn_k") => keys.or(queries),
            _ => None,
        })
    }
}

/// The second name of the pair whose first is `name`.
pub(super) fn renamed(names: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    names.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours)
}
