//! The suite file: TOML that people write, and an update edits in place.

use std::path::{Path, PathBuf};

use engine::{ARITHMETIC_VERSION, Access, JsonRow, Record, Setting};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml_edit::{Array, DocumentMut, Item};

use super::expect::Expect;
use crate::errors::{Context, Result, input};
use crate::setup::ModelSource;
use crate::texts;

const VERSION: i64 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    model: Option<PathBuf>,
    hf: Option<String>,
    lora: Option<Value>,
    #[serde(default)]
    settings: Map<String, Value>,
    #[serde(default)]
    case: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    model: Option<PathBuf>,
    hf: Option<String>,
    prompt_file: Option<PathBuf>,
    #[serde(default)]
    expect: Expect,
    /// As in a batch row.
    #[serde(flatten)]
    row: Map<String, Value>,
}

pub struct Case {
    pub name: String,
    pub model: ModelSource,
    pub row: JsonRow,
    pub expect: Expect,
}

pub struct Suite {
    pub cases: Vec<Case>,
    document: DocumentMut,
    crlf: bool,
}

impl Suite {
    pub fn read(path: &Path, access: &Access) -> Result<Self> {
        let text = texts::read_text(path, access)?;
        let folder = path.parent().unwrap_or(path);
        // A checkout with CRLF must have the same prompts as one with LF.
        let crlf = text.contains("\r\n");
        let text = text.replace("\r\n", "\n");
        let parse = || {
            let document: DocumentMut = text.parse().map_err(input)?;
            match document.get("version").and_then(Item::as_integer) {
                Some(VERSION) => {}
                Some(other) => refuse!("it has version {other}, and this runner reads version {VERSION}"),
                None => refuse!("it must start with `version = {VERSION}`"),
            }
            let mut file: File = toml_edit::de::from_str(&text).map_err(input)?;
            let mut cases: Vec<Case> = Vec::new();
            for entry in std::mem::take(&mut file.case) {
                let name = entry.name.clone();
                if cases.iter().any(|case| case.name == name) {
                    refuse!("two cases are called {name:?}");
                }
                cases.push(file.case(entry, folder, access).context(|| format!("case {name:?}"))?);
            }
            if cases.is_empty() {
                refuse!("it has no [[case]]");
            }
            Ok(Self { cases, document, crlf })
        };
        parse().context(|| format!("{} is not a valid suite", path.display()))
    }

    /// Stores what case `index` gave, for the exact expectations that it has; with none at all, the text, and the
    /// tokens or a head's values.
    pub fn record(&mut self, index: usize, record: &Record) {
        let expect = &mut self.cases[index].expect;
        let case = &mut self.document["case"][index];
        let is_new = expect.is_empty();
        let has_changed = !expect.changes(record).is_empty();
        if case.is_table() && case.get("expect").is_none() {
            let mut dotted = toml_edit::Table::new();
            dotted.set_dotted(true);
            case["expect"] = dotted.into();
        }
        let mut set = |key: &str, mut value: toml_edit::Value| {
            let item = &mut case["expect"][key];
            if let Some(old) = item.as_value() {
                *value.decor_mut() = old.decor().clone();
            }
            *item = value.into();
        };
        if is_new && record.embedding.is_none() || expect.text.as_ref().is_some_and(|text| *text != record.text) {
            // One line with escapes, so that no editor or checkout can change its line ends.
            let quoted = Value::from(record.text.as_str()).to_string().replace('\u{7f}', "\\u007f");
            set("text", quoted.parse().expect("a JSON string is a TOML string"));
            expect.text = Some(record.text.clone());
        }
        let values = record.values();
        if is_new && values.is_none() || expect.tokens.as_ref().is_some_and(|tokens| *tokens != record.tokens) {
            set("tokens", record.tokens.iter().map(|&token| i64::from(token)).collect::<Array>().into());
            expect.tokens = Some(record.tokens.clone());
        }
        let mut set_numbers = |key: &str, numbers: &Option<Vec<f32>>| {
            let shortest = |number: &f32| number.to_string().parse().expect("a number");
            let rounded: Vec<f64> = numbers.iter().flatten().map(shortest).collect();
            set(key, rounded.iter().copied().collect::<Array>().into());
            Some(rounded)
        };
        if expect.logprobs_problem(record).is_some() {
            expect.logprobs = set_numbers("logprobs", &record.logprobs);
        }
        if is_new && values.is_some() || expect.values_problem(record).is_some() {
            expect.values = set_numbers("values", &values);
        }
        if has_changed {
            set("arithmetic", i64::from(ARITHMETIC_VERSION).into());
            expect.arithmetic = Some(ARITHMETIC_VERSION);
        }
    }

    pub fn to_text(&self) -> String {
        let text = self.document.to_string();
        if self.crlf { text.replace('\n', "\r\n") } else { text }
    }
}

impl File {
    fn case(&self, mut entry: Entry, folder: &Path, access: &Access) -> Result<Case> {
        if entry.model.is_none() && entry.hf.is_none() {
            entry.model = self.model.clone();
            entry.hf = self.hf.clone();
        }
        let model = match (entry.model, entry.hf) {
            (Some(path), None) => ModelSource::Path(folder.join(path)),
            (None, Some(name)) => ModelSource::Hub { name, file: None },
            _ => refuse!("give exactly one of model and hf, for the case or the suite"),
        };
        if let Some(path) = &entry.prompt_file {
            let text = texts::read_text(&folder.join(path), access)?;
            if entry.row.insert("prompt".into(), texts::without_line_end(&text).into()).is_some() {
                refuse!("give only one of prompt and prompt_file");
            }
        }
        if let Some(Value::Object(settings)) = entry.row.shift_remove("settings") {
            entry.row.extend(settings);
        }
        let mut object = self.settings.clone();
        object.retain(|key, _| entry.row.keys().all(|own| subject_of(own) != subject_of(key)));
        if let Some(lora) = &self.lora {
            object.insert("lora".into(), lora.clone());
        }
        object.extend(entry.row);
        let mut row = JsonRow::new(object)?;
        if let Some(key) = row.meta.keys().find(|key| !row.head_keys.contains_key(*key)) {
            refuse!("{key} is not a setting or a key of a case; expected values go under expect");
        }
        for path in row.adapters.iter_mut().flatten().map(|scaled| &mut scaled.adapter) {
            let beside = folder.join(&path);
            if beside.exists() || engine::as_hub_id(path).is_none() {
                *path = beside;
            }
        }
        entry.expect.compile()?;
        Ok(Case { name: entry.name, model, row, expect: entry.expect })
    }
}

/// What `key` decides. A case's key replaces the suite's with the same subject.
fn subject_of(key: &str) -> &str {
    match Setting::from_key(key.trim_end_matches("_file")) {
        Some(setting) if Setting::CONSTRAINTS.contains(&setting) => "the constraint",
        Some(setting) => setting.name(),
        None => key,
    }
}
