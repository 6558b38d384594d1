//! What a request calls a setting or a key of its row, for errors to name.

use engine::Setting;
use serde_json::{Map, Value};

/// Our key, and the fields that are translated to it.
const TRANSLATED: [(&str, &[&str]); 12] = [
    ("n_predict", &["max_output_tokens"]),
    ("messages", &["input"]),
    ("ctx_size", &["messages", "input", "prompt"]),
    ("json_schema", &["response_format", "guided_json", "structured_outputs", "text.format", "output_config.format"]),
    ("response_format", &["text.format", "output_config.format"]),
    ("regex", &["guided_regex", "guided_choice", "structured_outputs"]),
    ("grammar", &["guided_grammar", "structured_outputs"]),
    ("reasoning_effort", &["reasoning.effort", "output_config.effort"]),
    ("verbosity", &["text.verbosity"]),
    ("stop", &["stop_sequences"]),
    ("repeat_penalty", &["repetition_penalty"]),
    ("top_logprobs", &["logprobs"]),
];

/// The fields that a request has.
#[derive(Clone, Debug)]
pub struct Fields(Vec<String>);

impl Fields {
    /// Those of `body`.
    pub fn of(body: &Map<String, Value>) -> Self {
        Self(body.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.clone()).collect())
    }

    /// The field that gave the row's `key`, or else that key.
    pub fn name_of<'a>(&'a self, key: &'a str) -> &'a str {
        let given = || self.0.iter().map(String::as_str);
        let is_alias = |field: &&str| Setting::from_key(field).is_some_and(|setting| setting.name() == key);
        let translated =
            TRANSLATED.iter().filter(|(ours, _)| *ours == key).flat_map(|(_, theirs)| theirs.iter().copied());
        let mut translated = translated.filter(|path| given().any(|field| path.split('.').next() == Some(field)));
        given()
            .find(|field| *field == key)
            .or_else(|| given().find(is_alias))
            .or_else(|| translated.next())
            .unwrap_or(key)
    }
}
