//! The files of a folder that converting reads.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::json::Json;

pub(crate) const TOOL_TEMPLATE_FILE: &str = "additional_chat_templates/tool_use.jinja";

/// What describes a model or an adapter, and its tokenizer.
pub const SETTINGS_FILES: [&str; 10] = [
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    TOOL_TEMPLATE_FILE,
];

/// What tokenizer.json takes the place of.
pub const OLDER_TOKENIZER_FILES: [&str; 7] = [
    "tokenizer.model",
    "spiece.model",
    "vocab.json",
    "merges.txt",
    "source.spm",
    "target.spm",
    "sentencepiece.bpe.model",
];

/// The names that a model's weights may have, in the order in which transformers looks for them. Beside each, a file
/// with `.index.json` added may list shards.
pub const MODEL_WEIGHTS: &[&str] = &["model.safetensors", "pytorch_model.bin"];

/// The same for an adapter: PEFT's names, and then MLX's.
pub const ADAPTER_WEIGHTS: &[&str] = &["adapter_model.safetensors", "adapter_model.bin", "adapters.safetensors"];

/// Every file in `folder` that converting it may read.
pub fn files_of(folder: &Path) -> Vec<PathBuf> {
    let mut names: BTreeSet<String> =
        SETTINGS_FILES.into_iter().chain(OLDER_TOKENIZER_FILES).map(String::from).collect();
    for &weights in MODEL_WEIGHTS.iter().chain(ADAPTER_WEIGHTS) {
        let index = format!("{weights}.index.json");
        // An index that cannot be read stops the conversion before any shard is opened.
        if folder.join(&index).is_file()
            && let Ok(shards) = Json::optional(folder, &index).and_then(|index| index.section("weight_map"))
        {
            names.extend(shards.fields.values().filter_map(|name| name.as_str().map(String::from)));
        }
        names.extend([weights.into(), index]);
    }
    names.into_iter().map(|name| folder.join(name)).filter(|path| path.symlink_metadata().is_ok()).collect()
}
