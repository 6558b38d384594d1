//! `--preset transformers`: what a bare call of `generate()` does with a model's generation_config.json.
//!
//! Each field of `GenerationConfig` becomes a setting, becomes one of the `GenerateRules`, is refused, or cannot change
//! the tokens. Like transformers, the preset ignores any other key.

use anyhow::{Context, Result, bail};
use decode::Request;
use sampler::{Forced, SourcePenalties};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::values::{one_or_many, stage_names};

type Entries = Map<String, Value>;

/// Our settings, and the fields that they stand for.
pub(super) const FIELDS: &[(&str, &str)] = &[
    ("temp", "temperature"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("typical", "typical_p"),
    ("repeat_penalty", "repetition_penalty"),
    ("n_predict", "max_new_tokens"),
    ("min_new_tokens", "min_new_tokens"),
    ("reverse_prompt", "stop_strings"),
    ("no_repeat_ngram_size", "no_repeat_ngram_size"),
    ("dola_layers", "dola_layers"),
    ("num_beams", "num_beams"),
    ("num_beam_groups", "num_beam_groups"),
    ("num_return_sequences", "num_return_sequences"),
    ("diversity_penalty", "diversity_penalty"),
    ("length_penalty", "length_penalty"),
    ("early_stopping", "early_stopping"),
];

/// `generate()` makes this many tokens unless it is told otherwise.
const USUAL_LENGTH: usize = 20;

/// The fields that no flag stands for, under their own names.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GenerateRules {
    /// These two count the prompt, or the decoder's start token.
    max_length: Option<usize>,
    min_length: Option<usize>,
    encoder_repetition_penalty: Option<f32>,
    encoder_no_repeat_ngram_size: Option<usize>,
    forced_bos_token_id: Option<u32>,
    #[serde(deserialize_with = "one_or_many")]
    forced_eos_token_id: Vec<u32>,
    suppress_tokens: Vec<u32>,
    bad_words_ids: Vec<Vec<u32>>,
    sequence_bias: Vec<(Vec<u32>, f32)>,
}

impl GenerateRules {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The decoder has `start` tokens before the output.
    pub fn apply(&self, request: &mut Request, start: usize) -> Result<()> {
        if let Some(length) = self.max_length {
            if length <= start {
                bail!("the prompt has {start} tokens, and the model's max_length of {length} counts them; give -n");
            }
            request.max_tokens = length - start;
        }
        let sampling = &mut request.sampling;
        sampling.min_new_tokens = sampling.min_new_tokens.max(self.min_length.unwrap_or(0).saturating_sub(start));
        if self.encoder_repetition_penalty.is_some() || self.encoder_no_repeat_ngram_size.is_some() {
            sampling.source_penalties = Some(SourcePenalties {
                source: request.prompt.clone(),
                reward: self.encoder_repetition_penalty.unwrap_or(1.0),
                no_repeat_ngram: self.encoder_no_repeat_ngram_size.unwrap_or(0),
            });
        }
        if let Some(token) = self.forced_bos_token_id.filter(|_| start == 1) {
            sampling.forced.push(Forced { position: 0, tokens: vec![token] });
        }
        if !self.forced_eos_token_id.is_empty() && request.max_tokens > 0 {
            sampling.forced.push(Forced { position: request.max_tokens - 1, tokens: self.forced_eos_token_id.clone() });
        }
        let is_end_token = |word: &[u32]| matches!(word, [token] if sampling.end_tokens.contains(token));
        let bad_words = self.bad_words_ids.iter().filter(|word| !is_end_token(word)).cloned();
        let banned = bad_words.chain(self.suppress_tokens.iter().map(|&token| vec![token]));
        sampling.sequence_bias = banned.map(|tokens| (tokens, f32::NEG_INFINITY)).collect();
        sampling.sequence_bias.extend(self.sequence_bias.iter().cloned());
        Ok(())
    }
}

/// The preset's settings for a model with this `config`. `chosen` gives the settings that outrank it.
pub(super) fn settings<'a>(config: &Entries, chosen: impl Fn(&str) -> Option<&'a Value>) -> Result<Entries> {
    let usual = [
        ("temp", json!(1)),
        ("top_k", json!(50)),
        ("top_p", json!(1)),
        ("min_p", json!(0)),
        ("repeat_last_n", json!(-1)),
        ("n_predict", json!(USUAL_LENGTH)),
        ("samplers", json!(stage_names(&sampler::Stage::TRANSFORMERS))),
        ("parse_turn_markers", json!(true)),
    ];
    let stored = FIELDS.iter().filter_map(|&(name, field)| Some((name, config.get(field)?.clone())));
    let mut entries: Entries = usual.into_iter().chain(stored).map(|(name, value)| (name.into(), value)).collect();
    let asks_to_sample = ["temp", "top_k", "top_p", "min_p", "typical"].iter().any(|name| chosen(name).is_some());
    if !asks_to_sample && config.get("do_sample") != Some(&Value::Bool(true)) {
        entries.insert("temp".into(), json!(0));
    }
    let number = |name: &str| chosen(name).or(entries.get(name)).and_then(Value::as_f64);
    let is_sampling = number("temp") > Some(0.0);
    let has_beams = number("num_beams") > Some(1.0);
    if let Some(field) = first_beyond_the_preset(config, is_sampling, has_beams) {
        bail!("the model's generation_config sets {field}, which --preset transformers cannot follow");
    }
    if !has_beams {
        // Without beams, transformers has no use for these either.
        entries.retain(|name, _| !["length_penalty", "early_stopping"].contains(&name.as_str()));
        if chosen("num_beams").is_some() {
            entries.retain(|name, _| {
                !["num_return_sequences", "num_beam_groups", "diversity_penalty"].contains(&name.as_str())
            });
        } else if config.get("num_return_sequences").and_then(Value::as_u64) > Some(1)
            && chosen("num_return_sequences").is_none()
        {
            bail!(
                "the model's generation_config sets num_return_sequences without beams; give --num-return-sequences 1"
            );
        }
    }

    let mut rules = GenerateRules::deserialize(config).context("the model's generation_config has a wrong value")?;
    let version = config.get("transformers_version").and_then(Value::as_str).unwrap_or("4.");
    let is_usual_length = rules.max_length == Some(USUAL_LENGTH) && version.starts_with("4.");
    if is_usual_length || config.contains_key("max_new_tokens") || chosen("n_predict").is_some() {
        rules.max_length = None;
    }
    if rules.min_length == Some(0) || config.contains_key("min_new_tokens") || chosen("min_new_tokens").is_some() {
        rules.min_length = None;
    }
    if rules.encoder_repetition_penalty.is_some_and(|penalty| !(1e-6..=1e6).contains(&penalty)) {
        bail!("the model's generation_config has an encoder_repetition_penalty that is out of range");
    }
    rules.encoder_repetition_penalty.take_if(|penalty| *penalty == 1.0);
    rules.encoder_no_repeat_ngram_size.take_if(|size| *size == 0);
    if rules.max_length.is_some() {
        entries.insert("n_predict".into(), json!(-1));
    }
    entries.insert("generation_config".into(), serde_json::to_value(rules)?);
    Ok(entries)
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
        ("renormalize_logits", has_beams),
        ("epsilon_cutoff", is_sampling),
        ("eta_cutoff", is_sampling),
        ("top_h", is_sampling),
    ];
    fields.into_iter().find(|&(field, matters)| matters && is_set(field)).map(|(field, _)| field)
}
