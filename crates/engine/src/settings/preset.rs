//! The preset `transformers`: what a bare call of `generate()` does with a model's generation_config.json.
//!
//! Each field of `GenerationConfig` becomes a setting, becomes one of the `GenerateRules`, is refused, or cannot change
//! the tokens. Like transformers, the preset ignores any other key.

use sampler::Stage;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::list::{PartialSettings, Setting};
use super::rules::GenerateRules;
use super::values::Stages;
use crate::error::Error;
use crate::message::Message;

type Entries = Map<String, Value>;

/// `generate()` makes this many tokens unless it is told otherwise.
const USUAL_LENGTH: usize = 20;

/// The preset's settings for a model with this `config`, beside the `chosen` ones that outrank it.
pub(super) fn settings(config: &Entries, chosen: &PartialSettings) -> Result<(PartialSettings, GenerateRules), Error> {
    let mut preset = PartialSettings {
        temp: Some(1.0),
        top_k: Some(50),
        top_p: Some(1.0),
        min_p: Some(0.0),
        repeat_last_n: Some(-1),
        n_predict: Some(USUAL_LENGTH as i64),
        samplers: Some(Stages::of(Stage::TRANSFORMERS)),
        parse_turn_markers: Some(true),
        ..PartialSettings::default()
    };
    for &setting in Setting::ALL.iter().filter(|&&setting| !chosen.has(setting)) {
        if let Some(value) = setting.declaration().in_transformers.and_then(|field| config.get(field)) {
            preset.set(setting, value)?;
        }
    }
    let asks_to_sample = Setting::ALL.iter().any(|&setting| setting.shapes_the_draw() && chosen.has(setting));
    if !asks_to_sample && config.get("do_sample") != Some(&Value::Bool(true)) {
        preset.temp = Some(0.0);
    }
    let is_sampling = chosen.temp.or(preset.temp) > Some(0.0);
    let has_beams = chosen.num_beams.or(preset.num_beams) > Some(1);
    if let Some(field) = first_beyond_the_preset(config, is_sampling, has_beams) {
        let problem = Message::plain(format!("the model's generation_config sets {field}"));
        return Err(Error::Refused(problem.and(", which {preset} transformers cannot follow")));
    }
    if !has_beams {
        drop_beam_settings(&mut preset, chosen)?;
    }
    let mut rules = rules(config, chosen)?;
    rules.renormalize_logits &= has_beams;
    if rules.max_length.is_some() {
        preset.n_predict = Some(-1);
    }
    Ok((preset, rules))
}

fn refusal(problem: &'static str) -> Error {
    Error::Refused(Message::new("the model's generation_config ").and(problem))
}

/// Without beams, transformers has no use for these either.
fn drop_beam_settings(preset: &mut PartialSettings, chosen: &PartialSettings) -> Result<(), Error> {
    preset.length_penalty = None;
    preset.early_stopping = None;
    if chosen.has(Setting::NumBeams) {
        preset.num_return_sequences = None;
        preset.num_beam_groups = None;
        preset.diversity_penalty = None;
    }
    if preset.num_return_sequences > Some(1) {
        return Err(refusal("sets num_return_sequences without beams; set {num_return_sequences} to 1"));
    }
    Ok(())
}

/// The rules of `config`, less those that do nothing or that a setting outranks.
fn rules(config: &Entries, chosen: &PartialSettings) -> Result<GenerateRules, Error> {
    let wrong_value = |error| Error::Input(format!("the model's generation_config has a wrong value: {error}"));
    let mut rules = GenerateRules::deserialize(config).map_err(wrong_value)?;
    let version = config.get("transformers_version").and_then(Value::as_str).unwrap_or("4.");
    let is_usual_length = rules.max_length == Some(USUAL_LENGTH) && version.starts_with("4.");
    if is_usual_length || config.contains_key("max_new_tokens") || chosen.has(Setting::NPredict) {
        rules.max_length = None;
    }
    if rules.min_length == Some(0) || config.contains_key("min_new_tokens") || chosen.has(Setting::MinNewTokens) {
        rules.min_length = None;
    }
    if rules.encoder_repetition_penalty.is_some_and(|penalty| !(1e-6..=1e6).contains(&penalty)) {
        return Err(refusal("has an encoder_repetition_penalty that is out of range"));
    }
    rules.encoder_repetition_penalty.take_if(|penalty| *penalty == 1.0);
    rules.encoder_no_repeat_ngram_size.take_if(|size| *size == 0);
    Ok(rules)
}

/// The first field that would change the tokens, and that runner has no rule for.
fn first_beyond_the_preset(config: &Entries, is_sampling: bool, has_beams: bool) -> Option<&'static str> {
    let is_set = |field: &str| match config.get(field) {
        None | Some(Value::Bool(false)) => false,
        Some(Value::Array(items)) => !items.is_empty(),
        Some(value) => value.as_f64() != Some(0.0),
    };
    let fields = [
        ("begin_suppress_tokens", true),
        ("constraints", true),
        ("exponential_decay_length_penalty", true),
        ("force_words_ids", true),
        ("max_time", true),
        ("token_healing", true),
        ("watermarking_config", true),
        ("guidance_scale", config.get("guidance_scale").and_then(Value::as_f64) != Some(1.0)),
        ("cache_implementation", config.get("cache_implementation").is_some_and(|kind| kind == "quantized")),
        ("penalty_alpha", !is_sampling && !has_beams),
        ("epsilon_cutoff", is_sampling),
        ("eta_cutoff", is_sampling),
        ("top_h", is_sampling),
    ];
    fields.into_iter().find(|&(field, matters)| matters && is_set(field)).map(|(field, _)| field)
}
