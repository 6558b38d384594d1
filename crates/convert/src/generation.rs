//! The settings that `generate()` would take from a model's folder.

use std::path::Path;

use gguf::Metadata;
use gguf::names::GENERATION_CONFIG;
use serde_json::Value;

use crate::Error;
use crate::json::Json;

/// The fields of `GenerationConfig` that older models keep in config.json.
const KEPT_IN_CONFIG: &str = "max_length max_new_tokens min_length min_new_tokens early_stopping max_time stop_strings \
    do_sample num_beams num_beam_groups diversity_penalty penalty_alpha dola_layers temperature top_k top_p min_p top_h \
    typical_p epsilon_cutoff eta_cutoff repetition_penalty encoder_repetition_penalty length_penalty \
    no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids force_words_ids renormalize_logits \
    forced_bos_token_id forced_eos_token_id exponential_decay_length_penalty suppress_tokens begin_suppress_tokens \
    sequence_bias token_healing guidance_scale watermarking_config num_return_sequences";

/// The folder's generation_config.json, which may be absent.
pub(crate) fn read(folder: &Path) -> Result<Json, Error> {
    Json::optional(folder, "generation_config.json")
}

/// `generation` and `model` are the folder's generation_config.json and config.json.
pub(crate) fn store(generation: &Json, model: &Json, metadata: &mut Metadata) -> Result<(), Error> {
    let sampling =
        [("temp", "temperature"), ("top_p", "top_p"), ("min_p", "min_p"), ("penalty_repeat", "repetition_penalty")];
    for (ours, theirs) in sampling {
        if let Some(value) = generation.get::<f32>(theirs)? {
            metadata.set(format!("general.sampling.{ours}"), value);
        }
    }
    if let Some(top_k) = generation.get::<i32>("top_k")? {
        metadata.set("general.sampling.top_k", gguf::Value::Integer(gguf::Scalar::I32, top_k.into()));
    }
    let mut fields = generation.fields.clone();
    // Version 4 also goes back to config.json if generation_config.json was only derived from it.
    let is_derived = generation.is_set("_from_model_config") && !model.is_from_transformers_5();
    if fields.is_empty() || is_derived {
        for key in KEPT_IN_CONFIG.split_whitespace() {
            if let Some(value) = model.fields.get(key).filter(|value| !value.is_null()) {
                fields.insert(key.into(), value.clone());
            }
        }
    }
    // The versions read a `max_length` of 20 differently.
    if fields.contains_key("max_length")
        && let Some(version) = model.fields.get("transformers_version")
    {
        fields.entry("transformers_version").or_insert(version.clone());
    }
    metadata.set(GENERATION_CONFIG, Value::from(fields).to_string().as_str());
    Ok(())
}
