//! The parts of a tensor's name that mean the same in every family.

use std::collections::BTreeSet;

use gguf::Metadata;
use gguf::names::OMITTED_PARTS;
use graph::Family;

/// The first word of a path, and what users call the part of a model that it belongs to.
const TOWERS: [(&str, &str); 8] = [
    ("vision_tower", "vision tower"),
    ("vision_embedder", "vision tower"),
    ("vision_model", "vision tower"),
    ("visual", "vision tower"),
    ("multi_modal_projector", "vision tower"),
    ("embed_vision", "vision tower"),
    ("audio_tower", "audio tower"),
    ("embed_audio", "audio tower"),
];

/// The endings of buffers that older checkpoints hold, and that transformers does not load either.
const IGNORED: [&str; 7] = [
    ".inv_freq",
    ".attn.bias",
    ".attn.masked_bias",
    "coder.version",
    "._float_tensor",
    "positions.weights",
    ".position_ids",
];

/// Passes over the tensors that a model does not need for text.
#[derive(Default)]
pub(crate) struct TextFilter {
    omitted: BTreeSet<&'static str>,
}

impl TextFilter {
    pub fn keeps(&mut self, name: &str) -> bool {
        let first_word = name.split('.').find(|word| !["base_model", "model", "language_model"].contains(word));
        if let Some((_, tower)) = TOWERS.iter().find(|(word, _)| Some(*word) == first_word) {
            self.omitted.insert(tower);
            return false;
        }
        // `mtp` is a head that only guesses further tokens.
        first_word != Some("mtp") && !IGNORED.iter().any(|ending| name.ends_with(ending))
    }

    /// Names the towers that were passed over, so that a note can.
    pub fn store(self, metadata: &mut Metadata) {
        if !self.omitted.is_empty() {
            metadata.set(OMITTED_PARTS, Vec::from_iter(self.omitted).join(" and ").as_str());
        }
    }
}

/// What one of transformers' modules or parameters is in GGUF.
pub(crate) struct Located {
    pub name: String,
    /// Its number, if it is one expert's.
    pub expert: Option<usize>,
}

pub(crate) fn locate(family: &Family, path: &str) -> Option<Located> {
    // A model that was saved without its head's wrapper has no `model.` in its names.
    locate_as_written(family, path).or_else(|| locate_as_written(family, &format!("model.{path}")))
}

fn locate_as_written(family: &Family, path: &str) -> Option<Located> {
    // A model with towers has its language model under one of these, depending on the version. Some versions
    // repeat the word each time that they save it.
    let path = match path.strip_prefix("model.language_model.") {
        Some(inner) => format!("model.{}", inner.trim_start_matches("language_model.")),
        None => path.strip_prefix("language_model.").unwrap_or(path).into(),
    };
    if let Some((before, after)) = path.split_once(".experts.")
        && let Some((number, part)) = after.split_once('.')
        && let Ok(expert) = number.parse()
    {
        return Some(Located {
            name: family.tensor_name(&format!("{before}.experts.*.{part}"))?,
            expert: Some(expert),
        });
    }
    Some(Located { name: family.tensor_name(&path)?, expert: None })
}

/// The same for a whole tensor, whose name keeps its ending.
pub(crate) fn locate_tensor(family: &Family, name: &str) -> Option<Located> {
    let (module, ending) = match name.rsplit_once('.') {
        Some((module, ending @ ("weight" | "bias"))) => (module, ending),
        // The first BERTs have TensorFlow's names.
        Some((module, "gamma")) if module.ends_with("LayerNorm") => (module, "weight"),
        Some((module, "beta")) if module.ends_with("LayerNorm") => (module, "bias"),
        _ => return locate(family, name),
    };
    let located = locate(family, module)?;
    Some(Located { name: format!("{}.{ending}", located.name), ..located })
}

/// A tensor's name in GGUF, cut into its module's name and its ending.
pub(crate) fn split_ending(name: &str) -> (&str, &str) {
    name.split_at(name.strip_suffix(".weight").or(name.strip_suffix(".bias")).unwrap_or(name).len())
}
