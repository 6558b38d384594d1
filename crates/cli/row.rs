//! One thing to generate, as a batch row or a check case gives it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::{Map, Value};

/// An adapter and its strength.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Lora {
    pub path: PathBuf,
    pub scale: f32,
}

#[derive(Clone, Debug)]
pub enum Prompt {
    Text(String),
    Messages(Vec<Value>),
    /// Never from a file: for commands that have tokenized already.
    Tokens(Vec<u32>),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub prompt: Prompt,
    /// In place of the command line's adapters.
    pub loras: Option<Vec<Lora>>,
    pub settings: Map<String, Value>,
    pub meta: Map<String, Value>,
}

/// What other tools call our settings.
const SYNONYMS: [(&str, &str); 13] = [
    ("max_tokens", "n_predict"),
    ("max_new_tokens", "n_predict"),
    ("max_completion_tokens", "n_predict"),
    ("repetition_penalty", "repeat_penalty"),
    ("do_sample", "temp"),
    ("stop_strings", "stop"),
    ("stop_sequences", "stop"),
    ("stops", "stop"),
    ("lora_scaled", "lora"),
    ("loras", "lora"),
    ("regexp", "regex"),
    ("grammer", "grammar"),
    ("enable_thinking", "chat_template_kwargs"),
];

/// Parses one line of JSON Lines. A key that comes twice is an error, since either value could be meant.
pub fn parse_object(line: &str) -> Result<Map<String, Value>> {
    struct Distinct;

    impl<'de> Visitor<'de> for Distinct {
        type Value = Map<String, Value>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("a JSON object such as {\"prompt\": \"...\"}")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut object = Map::new();
            while let Some((key, value)) = entries.next_entry::<String, _>()? {
                if object.insert(key.clone(), value).is_some() {
                    return Err(A::Error::custom(format!("the key {key:?} comes twice")));
                }
            }
            Ok(object)
        }
    }

    let mut parser = serde_json::Deserializer::from_str(line);
    let parsed = parser.deserialize_map(Distinct).and_then(|object| parser.end().map(|()| object));
    // The parser sees one line, so its own line number would mislead.
    parsed.map_err(|error| {
        anyhow::anyhow!("not a valid row: {}", error.to_string().replace(" at line 1 column ", " at column "))
    })
}

impl Row {
    pub fn new(prompt: Prompt) -> Self {
        Self { prompt, loras: None, settings: Map::new(), meta: Map::new() }
    }

    /// Sorts an object's keys. `names` pairs each spelling of a setting with its name. Null counts as absent.
    pub fn from_object(object: Map<String, Value>, names: &[(String, String)]) -> Result<Self> {
        let (mut prompts, mut row) = (Vec::new(), Self::new(Prompt::Tokens(Vec::new())));
        for (key, value) in object {
            let setting = names.iter().find(|(spelling, _)| *spelling == key).map(|(_, name)| name);
            match (key.as_str(), value) {
                ("prompt" | "messages" | "lora", Value::Null) => {}
                ("prompt", Value::String(text)) => prompts.push(Prompt::Text(text)),
                ("prompt", _) => bail!("prompt must be a string"),
                ("messages", Value::Array(messages)) if !messages.is_empty() && messages.iter().all(is_message) => {
                    prompts.push(Prompt::Messages(messages))
                }
                ("messages", _) => bail!("messages must be a list of objects, each with a role and content"),
                ("lora", Value::Array(list)) => row.loras = Some(list.iter().map(lora).collect::<Result<_>>()?),
                ("lora", one) => row.loras = Some(vec![lora(&one)?]),
                (_, value) => match (setting, near_miss(&key, names)) {
                    (Some(_), _) if value.is_null() => {}
                    (Some(name), _) if row.settings.contains_key(name) => bail!("{name} is given twice, also as {key}"),
                    (Some(name), _) => _ = row.settings.insert(name.clone(), whole_if_it_is(value)),
                    (None, Some(meant)) => {
                        bail!("the key {key:?} is not a setting; write {meant:?}, or rename it if it is your own")
                    }
                    (None, None) => _ = row.meta.insert(key, value),
                },
            }
        }
        match <[_; 1]>::try_from(prompts) {
            Ok([prompt]) => Ok(Self { prompt, ..row }),
            Err(_) => bail!("give exactly one of prompt and messages"),
        }
    }
}

/// pandas writes a column of whole numbers with gaps as 2.0.
fn whole_if_it_is(value: Value) -> Value {
    value
        .as_f64()
        .filter(|number| value.is_f64() && number.fract() == 0.0 && number.abs() < 9e15)
        .map_or(value, |whole| (whole as i64).into())
}

fn is_message(message: &Value) -> bool {
    message["role"].is_string() && (message.get("content").is_some() || message.get("tool_calls").is_some())
}

fn lora(value: &Value) -> Result<Lora> {
    let parsed = match value {
        Value::String(path) => Some((path.as_str(), 1.0)),
        Value::Object(entries) if entries.keys().all(|key| key == "path" || key == "scale") => {
            value["path"].as_str().zip(entries.get("scale").map_or(Some(1.0), Value::as_f64))
        }
        _ => None,
    };
    let parsed = parsed.map(|(path, scale)| Lora { path: path.into(), scale: scale as f32 });
    parsed
        .filter(|lora| lora.scale.is_finite() && lora.path != *"")
        .context("lora must be a path, or a list of paths and {\"path\", \"scale\"} objects")
}

/// The setting that `key` was probably meant to be.
fn near_miss<'a>(key: &str, names: &'a [(String, String)]) -> Option<&'a str> {
    let key = key.trim().trim_start_matches('-').to_lowercase().replace(['-', ' '], "_");
    let spellings = names
        .iter()
        .map(|(spelling, name)| (spelling.as_str(), name.as_str()))
        .chain(SYNONYMS)
        .chain([("lora", "lora")]);
    spellings
        .filter(|(spelling, _)| is_slip(&key, spelling))
        .min_by_key(|(spelling, _)| strsim::osa_distance(&key, spelling))
        .map(|(_, name)| name)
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
