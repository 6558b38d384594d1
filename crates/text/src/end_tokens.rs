//! The tokens that end generation, where a file does not list them.

use gguf::Metadata;

use crate::vocabulary::Vocabulary;
use crate::{Error, Token};

/// llama.cpp's converter keeps one of a model's end tokens. These are the others in each chat family's
/// generation_config.json.
pub(crate) fn usual_end_tokens(
    metadata: &Metadata,
    vocabulary: &Vocabulary,
    eos: Option<Token>,
) -> Result<Vec<Token>, Error> {
    let has = |piece| vocabulary.pieces.find(piece).is_some();
    let is_qwen = matches!(metadata.get("tokenizer.ggml.pre")?, Some("qwen2" | "qwen35"));
    let mut names = vec!["<|im_end|>", "<|eot_id|>"];
    match eos.map(|eos| vocabulary.piece(eos)) {
        Some("<|eot_id|>") => names.extend(["<|end_of_text|>", "<|eom_id|>"]),
        Some("<|im_end|>") if is_qwen => names.push("<|endoftext|>"),
        // Gemma 3, Gemma 4, Phi-3 and Phi-4-mini.
        _ if has("<end_of_turn>") => names.extend(["<eos>", "<end_of_turn>"]),
        _ if has("<turn|>") => names.extend(["<eos>", "<turn|>", "<|tool_response>"]),
        _ if vocabulary.is_phi3() => names.extend(["<|endoftext|>", "<|end|>", "<|assistant|>"]),
        _ if has("<|end|>") && has("<|assistant|>") => names.extend(["<|endoftext|>", "<|end|>"]),
        _ => {}
    }
    Ok(names.into_iter().filter_map(|name| vocabulary.pieces.find(name)).collect())
}
