//! From a batch row or a check case to the engine's row. This is where their names become files.

use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Result, anyhow, bail};
use dataset::{Entry, Made};
use engine::{AdapterChoice, Engine, JsonRow, PartialSettings, Row, Setting};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::input;

/// The seed for a row or a check case called `name`. Stored outputs depend on it, so it must not change.
pub fn derive_seed(base: u32, name: &str) -> u32 {
    base.wrapping_add(xxh3_64(name.as_bytes()) as u32)
}

/// The base of rows' seeds, if `-s` gives one.
pub fn base_seed(flag: i64) -> Option<u32> {
    u64::try_from(flag).ok().map(|seed| (seed ^ seed >> 32) as u32)
}

/// Gives `row` its id, and a seed that depends on nothing but that and `base_seed`, unless it has its own.
pub fn identify(row: &mut Row, entry: &Entry, base_seed: u32) {
    // The ordinal and not the line number, so that blank lines change nothing.
    let name = entry.own_id().map_or(entry.ordinal.to_string(), |id| id.to_string());
    row.id = entry.id();
    // -s is the base of the rows' seeds, and not the seed of each.
    row.settings.seed.get_or_insert(-1);
    row.fallback_seed = Some(derive_seed(base_seed, &name));
}

/// Says once that a key with a setting's name is data.
pub fn note_data_key(made: &Made) {
    static NOTED: Once = Once::new();
    if let Some(key) = &made.named_like_setting {
        NOTED
            .call_once(|| note!("note: the key {key:?} is data here; to make it a setting, put it under \"settings\""));
    }
}

/// Reads the files of the row's settings from `folder`, and opens its adapters.
pub fn open(written: JsonRow, engine: &Engine, folder: &Path) -> Result<Row> {
    let mut row = Row::new(written.prompt);
    row.meta = written.meta;
    row.settings = PartialSettings::from_json(&written.settings)?;
    for (setting, path) in written.files {
        let name = setting.name();
        if row.settings.has(setting) {
            bail!("give only one of {name} and {name}_file");
        }
        let path = path.as_str().with_context(|| format!("{name}_file must be a path"))?;
        row.settings.set(setting, &read_setting(setting, &folder.join(path))?)?;
    }
    if let Some(named) = written.adapters {
        let mut adapters = Vec::new();
        for adapter in named {
            adapters.push(AdapterChoice { adapter: engine.open_adapter(&adapter.name)?.into(), scale: adapter.scale });
        }
        row.adapters = Some(adapters);
    }
    Ok(row)
}

/// The value of `setting` that the file at `path` holds.
pub fn read_setting(setting: Setting, path: &Path) -> Result<Value> {
    if setting == Setting::SystemPrompt {
        return Ok(input::read_prompt(path)?.into());
    }
    let text = input::read_text(path)?;
    if setting != Setting::JsonSchema {
        return Ok(text.into());
    }
    if text.len() > sampler::MAX_GRAMMAR_BYTES {
        bail!("{} is above the limit of {} bytes for a schema", path.display(), sampler::MAX_GRAMMAR_BYTES);
    }
    json(&text).map_err(|problem| anyhow!("{} is {problem}", path.display()))
}

pub fn json(text: &str) -> Result<Value, String> {
    match serde_json::from_str(text) {
        Ok(Value::Null) => Err("null, not a JSON object".into()),
        parsed => parsed.map_err(|error| format!("not valid JSON: {error}")),
    }
}

/// What matters of an entry in a record's settings. Weights are known by their hashes, so files may have moved. So may
/// the job, and each record says where it ran.
pub fn comparable_setting(name: &str, value: &Value) -> Value {
    let identity = |adapter: &Value| json!([adapter.get("hash").unwrap_or(&adapter["path"]), adapter["scale"]]);
    match (name, value) {
        ("model" | "device" | "n_gpu_layers" | "arithmetic", _) => Value::Null,
        ("precise", Value::Null) => false.into(),
        ("lora", Value::Array(adapters)) => adapters.iter().map(identity).collect(),
        _ => value.clone(),
    }
}

/// Whether a value in a `stored` record is the row's `own`. Release 0.1 rounded long integers.
pub fn is_same_value(stored: &Value, own: &Value) -> bool {
    stored == own || *stored == text::json::rounded(own.clone())
}
