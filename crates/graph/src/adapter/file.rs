//! An adapter's GGUF file, and the roles of its tensors.

use gguf::names::HEAD_CONFIG;
use gguf::{Gguf, Tensor};

use super::trained_tokens;
use crate::Error;

pub(super) const FACTORS: [&str; 4] = [".lora_a", ".lora_b", ".lora_magnitude", ".lora_bias"];

/// The name of the matrix that `tensor` adapts, or `None` if it is a whole tensor of the model.
pub(super) fn adapted_matrix(tensor: &Tensor) -> Option<&str> {
    FACTORS.iter().chain(&trained_tokens::SUFFIXES).find_map(|suffix| tensor.name.strip_suffix(suffix))
}

/// A GGUF file that is known to hold an adapter.
pub struct AdapterFile {
    file: Gguf,
}

impl AdapterFile {
    /// Refuses a model, and a kind of adapter that cannot be applied.
    pub fn new(file: Gguf) -> Result<Self, Error> {
        if file.metadata.get("general.type")? != Some("adapter") {
            return Err(Error::ModelAsAdapter);
        }
        let problem = match file.metadata.require("adapter.type")? {
            _ if file.tensors().is_empty() => "it has no tensors, so it would change nothing".into(),
            _ if file.metadata.get::<Vec<u32>>("adapter.alora.invocation_tokens")?.is_some() => {
                "it is an activated LoRA (adapter.alora.invocation_tokens), which is not supported".into()
            }
            "lora" | "lora-extended" => return Ok(Self { file }),
            other => format!("its type is {other:?}, and only LoRA is supported"),
        };
        Err(Error::Adapter(problem))
    }

    /// The file itself.
    pub fn gguf(&self) -> &Gguf {
        &self.file
    }

    /// The tensors that take the place of a model's own (PEFT's `modules_to_save`).
    pub fn replacements(&self) -> impl Iterator<Item = &Tensor> {
        self.file.tensors().iter().filter(|tensor| adapted_matrix(tensor).is_none())
    }

    /// Whether it says what the model gives with it, in place of the model's own head.
    pub fn has_head(&self) -> bool {
        self.file.metadata.iter().any(|(key, _)| key == HEAD_CONFIG)
    }

    pub(crate) fn check_architecture(&self, model: &str) -> Result<(), Error> {
        match self.file.metadata.architecture()? {
            own if own == model => Ok(()),
            own => Err(Error::Adapter(format!("the adapter is for a {own} model, and this is a {model} model"))),
        }
    }
}
