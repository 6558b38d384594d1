//! A row as people write it in JSON, with its keys sorted out and its mistakes named.

use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::error::Error;
use crate::rows::other_names;
use crate::rows::row::{Prompt, Scaled};
use crate::settings::list::Setting;

/// A row's keys, sorted by what they are for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JsonRow {
    /// From `prompt` or `messages`.
    pub prompt: Prompt,
    /// From `lora`.
    pub adapters: Option<Vec<Scaled<PathBuf>>>,
    /// For [`PartialSettings::from_json`](crate::PartialSettings::from_json), under their names.
    pub settings: Map<String, Value>,
    /// The settings that were given as `NAME_file`. The front end reads or refuses them.
    pub files: Vec<(Setting, Value)>,
    /// All other keys.
    pub meta: Map<String, Value>,
    /// Those of them that are settings for a classifier or an embedder, and data for a text generator.
    /// [`Engine::settle`](crate::Engine::settle) decides.
    pub head_keys: Map<String, Value>,
}

/// What people may write for a key, and the key that they mean.
const SYNONYMS: [(&str, &str); 19] = [
    ("structured_outputs", "structured_outputs"),
    ("guided_json", "guided_json"),
    ("guided_regex", "guided_regex"),
    ("guided_choice", "guided_choice"),
    ("guided_grammar", "guided_grammar"),
    ("response_format", "response_format"),
    ("min_tokens", "min_new_tokens"),
    ("max_output_tokens", "max_tokens"),
    ("num_predict", "n_predict"),
    ("repetition_penalty", "repetition_penalty"),
    ("do_sample", "do_sample"),
    ("stop_strings", "stop_strings"),
    ("stop_sequences", "stop"),
    ("stops", "stop"),
    ("lora_scaled", "lora"),
    ("loras", "lora"),
    ("regexp", "regex"),
    ("grammer", "grammar"),
    ("enable_thinking", "chat_template_kwargs"),
];

fn refusal<T>(key: &str, problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Input(problem.into()).of_key(key))
}

impl JsonRow {
    /// Sorts an object's keys. Null counts as absent, and a key that looks like a mistyped setting is an error.
    pub fn new(object: Map<String, Value>) -> Result<Self, Error> {
        let mut prompts = Vec::new();
        let mut row = Self {
            prompt: Prompt::Tokens(Vec::new()),
            adapters: None,
            settings: Map::new(),
            files: Vec::new(),
            meta: Map::new(),
            head_keys: Map::new(),
        };
        for (key, value) in other_names::translated(object)? {
            match (key.as_str(), value) {
                ("prompt" | "messages" | "lora", Value::Null) => {}
                ("prompt", Value::String(text)) => prompts.push(Prompt::Text(text)),
                ("prompt", _) => return refusal("prompt", "prompt must be a string"),
                ("messages", Value::Array(messages)) if !messages.is_empty() && messages.iter().all(is_message) => {
                    prompts.push(Prompt::Messages(messages));
                }
                ("messages", _) => {
                    return refusal("messages", "messages must be a list of objects, each with a role and content");
                }
                ("lora", Value::Array(list)) => {
                    row.adapters = Some(list.iter().map(adapter).collect::<Result<_, _>>()?)
                }
                ("lora", one) => row.adapters = Some(vec![adapter(&one)?]),
                (_, value) => row.add(key, value)?,
            }
        }
        match <[_; 1]>::try_from(prompts) {
            Ok([prompt]) => Ok(Self { prompt, ..row }),
            Err(_) => refusal("prompt", "give exactly one of prompt and messages"),
        }
    }

    /// Whether `key` gives a setting or the adapters, or looks as if it were meant to.
    pub fn is_setting_key(key: &str) -> bool {
        near_miss(key).is_some() || Setting::from_key(key).is_some()
    }

    /// Takes a key that is not the prompt or the adapters.
    fn add(&mut self, key: String, value: Value) -> Result<(), Error> {
        if key != Setting::TextPair.name() && meant_for_heads(&key).is_some() {
            // A record of an embedder has its vector under that name.
            if !value.is_null() && !value.is_array() {
                self.head_keys.insert(key.clone(), whole_if_it_is(value.clone()));
            }
            self.meta.insert(key, value);
        } else if let Some(setting) = Setting::from_key(&key) {
            let name = setting.name();
            let is_for_template = matches!(setting, Setting::Tools | Setting::ChatTemplateKwargs);
            let value = if is_for_template { value } else { text::json::rounded(value) };
            if !value.is_null() && self.settings.insert(name.into(), whole_if_it_is(value)).is_some() {
                return refusal(&key, format!("{name} is given twice, under two of its names; one is {key}"));
            }
        } else if let Some(setting) = Setting::from_file_key(&key) {
            if !value.is_null() {
                self.files.push((setting, value));
            }
        } else if let Some(meant) = near_miss(&key) {
            return Err(mistyped(&key, &meant));
        } else {
            self.meta.insert(key, value);
        }
        Ok(())
    }
}

/// pandas writes a column of whole numbers with gaps as 2.0.
fn whole_if_it_is(value: Value) -> Value {
    match value.as_f64() {
        Some(number) if value.is_f64() && number.fract() == 0.0 && number.abs() < 9e15 => (number as i64).into(),
        _ => value,
    }
}

fn is_message(message: &Value) -> bool {
    message["role"].is_string() && (message.get("content").is_some() || message.get("tool_calls").is_some())
}

fn adapter(value: &Value) -> Result<Scaled<PathBuf>, Error> {
    let parsed = match value {
        Value::String(name) => Some((name.as_str(), 1.0)),
        Value::Object(entries) if entries.keys().all(|key| key == "path" || key == "scale") => {
            value["path"].as_str().zip(entries.get("scale").map_or(Some(1.0), Value::as_f64))
        }
        _ => None,
    };
    match parsed {
        Some((name, scale)) if !name.is_empty() && (scale as f32).is_finite() => {
            Ok(Scaled { adapter: name.into(), scale: scale as f32 })
        }
        _ => refusal("lora", "lora must be a path, or a list of paths and {\"path\", \"scale\"} objects"),
    }
}

pub(crate) fn mistyped(key: &str, meant: &str) -> Error {
    Error::Input(format!("the key {key:?} is not a setting; write {meant:?}, or rename it if it is your own"))
        .of_key(key)
}

fn plain_spelling(key: &str) -> String {
    key.trim().trim_start_matches('-').to_lowercase().replace(['-', ' '], "_")
}

/// The setting for classifiers and embedders that `key` is, or is within a letter of.
pub(crate) fn meant_for_heads(key: &str) -> Option<Setting> {
    let key = plain_spelling(key);
    let is_near = |name: &str| is_slip(&key, name) && strsim::osa_distance(&key, name) <= 1;
    Setting::ALL.iter().copied().find(|setting| is_near(setting.name()) && setting.is_of_heads())
}

/// The key that `key` was probably meant to be.
fn near_miss(key: &str) -> Option<String> {
    let key = plain_spelling(key);
    let in_files = Setting::those(|declared| declared.may_be_in_file);
    let file_keys: Vec<_> = in_files.map(|setting| format!("{}_file", setting.name())).collect();
    let settings = Setting::keys()
        .filter(|(_, setting)| !setting.is_of_heads())
        .map(|(spelling, setting)| (spelling, setting.name()));
    let others = file_keys.iter().map(String::as_str).chain(["lora"]).map(|name| (name, name));
    let candidates = settings.chain(SYNONYMS).map(|(spelling, name)| (spelling as &str, name as &str)).chain(others);
    let slips = candidates.filter(|(spelling, _)| is_slip(&key, spelling));
    slips.min_by_key(|(spelling, _)| strsim::osa_distance(&key, spelling)).map(|(_, name)| name.into())
}

/// Whether `key` is `name`, mistyped. One letter more, less or different makes another word of a short name, as `speed`
/// or `shop`, and so does another first letter, as in `y_predict`.
fn is_slip(key: &str, name: &str) -> bool {
    if key.len().abs_diff(name.len()) > 2 {
        return false;
    }
    let edits = strsim::osa_distance(key, name);
    let has_two_letters_swapped = edits == 1 && strsim::levenshtein(key, name) == 2;
    let edits_allowed = match name.len() {
        _ if key.chars().next() != name.chars().next() => 0,
        9.. => 2,
        _ if name.contains('_') => 1,
        _ => 0,
    };
    edits <= edits_allowed || has_two_letters_swapped
}
