//! Records as JSON: which of their fields to write, and what stored ones have in common with new ones.

use dataset::{Format, View};
use engine::{Error, Message, Purpose, Record, Setting, Settings};
use serde_json::{Value, json};

use crate::errors::{Result, input};

/// The fields that only one kind of model fills.
pub(crate) const FIELDS_OF_HEADS: [(&str, Purpose); 3] =
    [("labels", Purpose::Classify), ("entities", Purpose::Tag), ("embedding", Purpose::Embed)];

/// The kind of model that these `fields` are asked of, if they name just one.
pub fn purpose_of_fields(fields: &[String]) -> Option<Purpose> {
    let is_named = |(name, _): &(&str, _)| fields.iter().any(|field| field.trim().split('.').next() == Some(name));
    let [(_, only)] = Vec::from_iter(FIELDS_OF_HEADS.into_iter().filter(is_named))[..] else { return None };
    Some(only)
}

/// A view of the `fields` that the record `blank` or the input's `columns` have.
pub(crate) fn view_of(format: Format, fields: &[String], blank: &Value, columns: Option<&[String]>) -> Result<View> {
    let view = View::of_fields(format, fields, blank, columns);
    view.map_err(|error| Error::Setting(Message::about(Setting::Other("fields"), format!(": {error}"))))
}

/// What writes a record as one line of JSON, with only these `fields`, or with all if none is named.
pub fn some_fields(fields: &[String]) -> Result<impl Fn(&Record) -> Vec<u8>> {
    let view = view_of(Format::Json, fields, &Record::default().to_json(), Some(&[]))?;
    Ok(
        move |record: &Record| {
            if fields.is_empty() { record.to_line().into() } else { view.line(&record.to_json(), None) }
        },
    )
}

/// The record on a line of a batch's output.
pub(crate) fn parse(line: &[u8]) -> Result<Value> {
    let parsed = text::json::parse::<Value>(line);
    let mut record = parsed.map_err(|error| input(format!("that is not a record in JSON Lines: {error}")))?;
    // A line for OpenAI's format has the record inside.
    Ok(record.get_mut("record").map(Value::take).unwrap_or(record))
}

/// What matters of the entry `name` in a record's `settings`.
///
/// Weights are known by their hashes, so files may have moved. So may the job, and each record says where it ran. A record
/// that is older than a setting was made with that setting's default.
pub(crate) fn comparable_setting(settings: &Value, name: &str) -> Value {
    let identity = |adapter: &Value| json!([adapter.get("hash").unwrap_or(&adapter["path"]), adapter["scale"]]);
    match (name, settings.get(name)) {
        ("model" | "device" | "n_gpu_layers" | "arithmetic", _) => Value::Null,
        ("precise", None) => false.into(),
        ("lora", Some(Value::Array(adapters))) => adapters.iter().map(identity).collect(),
        (_, Some(value)) => value.clone(),
        (_, None) => Setting::from_key(name).map_or(Value::Null, |setting| Settings::default().get(setting)),
    }
}

/// Whether a value in a `stored` record is the row's `own`. Release 0.1 rounded long integers.
pub(crate) fn is_same_value(stored: &Value, own: &Value) -> bool {
    stored == own || *stored == text::json::rounded(own.clone())
}
