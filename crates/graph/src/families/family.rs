//! All that runner knows about a family of models.

use gguf::{FromValue, Metadata};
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
    /// A JSON object with what transformers' configuration class gives for the keys that config.json lacks.
    pub(crate) defaults: &'static str,
    pub(crate) body: Body,
    /// Which values of a head RoPE rotates together in the GGUF file; `None` without RoPE. transformers pairs the two
    /// halves of a head, so for `Adjacent` the converter reorders the rows of Q and K.
    pub(crate) rope_pairing: Option<Pairing>,
    /// Turns config.json into GGUF's settings. It must refuse any that changes the result and that `build` cannot follow.
    pub(crate) read_config: fn(&ConfigJson, &mut Checkpoint) -> Result<(), Error>,
    /// From a module's path in transformers to its name in GGUF, both without `.weight` or `.bias`. A parameter that
    /// has neither ending maps to its whole name.
    pub(crate) tensor_name: fn(&str) -> Option<String>,
    /// What becomes of the values of the tensor that GGUF calls this.
    pub(crate) treatment: fn(&Settings, &str) -> Result<Treatment, Error>,
    /// See [`Family::order`]. RoPE's reordering needs none of this.
    pub(crate) reorder: Option<Reorder>,
    /// The endings of the modules' names in GGUF on which llama.cpp gets a plain LoRA adapter wrong.
    pub(crate) misadapted_by_llama_cpp: &'static [&'static str],
    /// Builds the network from a GGUF file's settings and tensors.
    pub(crate) build: fn(&mut Loader) -> Result<Network, Error>,
}

/// The stacks that a family has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Body {
    Decoder,
    Encoder,
    Both,
}

type Reorder = fn(&Settings, &str, Side, usize) -> Result<Option<Vec<usize>>, Error>;

/// How GGUF holds one of a checkpoint's tensors.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Treatment {
    /// As it is.
    Plain,
    /// As it is, and never in F16, to which other runners would round its inputs although they overflow there.
    WideInputs,
    /// With one added, for a norm that multiplies by `1 + weight`.
    PlusOne,
    /// As `-exp(value)`.
    NegatedExp,
    /// Transposed, because the checkpoint has a row for each input.
    Transposed,
    /// Not at all, because the model never reads it.
    Unused,
}

/// An axis of a matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// Its columns.
    Inputs,
    /// Its rows, or the values of a vector.
    Outputs,
}

/// A family's settings in a GGUF file that may not be written yet.
pub(crate) struct Settings<'a> {
    metadata: &'a Metadata,
    architecture: &'static str,
}

impl<'a> Settings<'a> {
    pub fn get<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.metadata.get(&format!("{}.{key}", self.architecture))?)
    }

    /// A count, or 0 if there is none.
    pub fn count(&self, key: &str) -> Result<usize, Error> {
        Ok(self.get(key)?.unwrap_or(0))
    }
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

    /// Whether the prompt goes to an encoder, whose output a decoder reads.
    pub fn has_encoder(&self) -> bool {
        self.body == Body::Both
    }

    /// Whether it has no decoder, so that it never generates.
    pub fn is_encoder_only(&self) -> bool {
        self.body == Body::Encoder
    }

    /// Whether it uses RoPE.
    pub fn has_rotary_positions(&self) -> bool {
        self.rope_pairing.is_some()
    }

    /// Whether llama.cpp would take LoRA factors for the module that GGUF calls `name`, and compute something else.
    pub fn is_misadapted_by_llama_cpp(&self, name: &str) -> bool {
        self.misadapted_by_llama_cpp.iter().any(|ending| name.ends_with(ending))
    }

    /// How a model with this `metadata` holds the tensor that GGUF calls `name`.
    pub fn treatment(&self, metadata: &Metadata, name: &str) -> Result<Treatment, Error> {
        (self.treatment)(&Settings { metadata, architecture: self.architecture }, name)
    }

    /// If GGUF reorders the `count` inputs or outputs of the module `name`, the checkpoint's index for each of its own.
    pub fn order(
        &self,
        metadata: &Metadata,
        name: &str,
        side: Side,
        count: usize,
    ) -> Result<Option<Vec<usize>>, Error> {
        let settings = Settings { metadata, architecture: self.architecture };
        if let Some(reorder) = self.reorder {
            return reorder(&settings, name, side, count);
        }
        let is_rotated = name.ends_with(".attn_q") || name.ends_with(".attn_k");
        if self.rope_pairing != Some(Pairing::Adjacent) || side == Side::Inputs || !is_rotated {
            return Ok(None);
        }
        let heads = settings.count("attention.head_count")?;
        let usual_size = settings.count("embedding_length")?.checked_div(heads).unwrap_or(0);
        let size = settings.get("attention.key_length")?.unwrap_or(usual_size);
        if size % 2 != 0 || !count.is_multiple_of(size) {
            return Err(Error::Config(format!("has {count} outputs, which do not fit the model's heads of {size}")));
        }
        let partner_first = |output: usize| output / size * size + output % 2 * size / 2 + output % size / 2;
        Ok(Some((0..count).map(partner_first).collect()))
    }
}

/// The second name of the pair whose first is `name`.
pub(super) fn renamed(names: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    names.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours)
}
