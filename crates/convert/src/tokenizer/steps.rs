//! Stores the steps around a tokenizer's model, by which runner encodes pairs and finds where a token came from.

use gguf::Metadata;
use serde_json::{Value, json};
use text::keys;

use super::added::Added;
use super::saved::{Class, Saved};
use crate::Error;
use crate::json::Json;

pub(super) fn store(saved: &Saved, pipeline: &Json, added: &[Added], metadata: &mut Metadata) -> Result<(), Error> {
    let config = &saved.config;
    let has_types = match (config.get::<Vec<&str>>("model_input_names")?, saved.class) {
        (Some(names), _) => names.contains(&"token_type_ids"),
        (None, Class::Bert | Class::Deberta) => true,
        (None, Class::Other) => !saved.is_version_5,
        (None, _) => false,
    };
    // A tokenizer without a limit has 10^30.
    let length = ["model_max_length", "max_len"].iter().find_map(|key| config.fields.get(*key)?.as_u64());
    let mut steps = json!({
        "normalized": Vec::from_iter(added.iter().filter(|token| token.normalized).map(|token| token.id)),
        "has_types": has_types,
        "max_length": length.filter(|&length| length <= u32::MAX.into()),
        "truncates_left": config.get("truncation_side")? == Some("left"),
    });
    // Where the settings overrule the pipeline's frame, the other keys have it.
    let has_own_frame = saved.is_version_5 || saved.class != Class::Llama;
    for stage in ["normalizer", "pre_tokenizer"].into_iter().chain(has_own_frame.then_some("post_processor")) {
        steps[stage] = pipeline.fields.get(stage).cloned().unwrap_or(Value::Null);
    }
    metadata.set(keys::STEPS, steps.to_string().as_str());
    Ok(())
}
