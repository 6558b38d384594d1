//! The names of the files in a folder.

pub(crate) const TOOL_TEMPLATE_FILE: &str = "additional_chat_templates/tool_use.jinja";

/// What describes a model or an adapter, and its tokenizer.
pub const SETTINGS_FILES: [&str; 13] = [
    "config.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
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
pub const OLDER_TOKENIZER_FILES: [&str; 9] = [
    "vocab.txt",
    "spm.model",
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
