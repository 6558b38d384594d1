//! What the `datasets` library says about its columns, in the metadata of their schema.

use arrow_schema::Schema;
use serde_json::Value;

/// An object with each column's feature, or null.
pub(super) fn of(schema: &Schema) -> Value {
    let metadata = schema.metadata().get("huggingface").and_then(|text| serde_json::from_str::<Value>(text).ok());
    metadata.and_then(|metadata| metadata.pointer("/info/features").cloned()).unwrap_or_default()
}

pub(super) fn class_names(feature: &Value) -> Option<Vec<String>> {
    let names = feature["names"].as_array().filter(|_| feature["_type"] == "ClassLabel")?;
    Some(names.iter().map(|name| text::json::to_text(name).into()).collect())
}

/// Puts names in the place of a `ClassLabel`'s numbers, and values in the place of a `Json` feature's text.
pub(super) fn decode(value: &mut Value, feature: &Value) -> Result<(), String> {
    match (feature["_type"].as_str(), &mut *value) {
        _ if feature.is_null() => {}
        // A test split marks a row without a label so.
        (Some("ClassLabel"), Value::Number(number)) if number.as_i64() == Some(-1) => *value = Value::Null,
        (Some("ClassLabel"), Value::Number(number)) => {
            let name = number.as_u64().and_then(|index| feature["names"].get(index as usize));
            *value = name.ok_or_else(|| format!("its ClassLabel has no name for {number}"))?.clone();
        }
        (Some("Json"), Value::String(json)) => {
            *value = text::json::parse(json.as_bytes()).map_err(|error| format!("it is not JSON: {error}"))?
        }
        (_, Value::Array(items)) => {
            let inner = feature.get("feature").or(feature.get(0)).unwrap_or(feature);
            items.iter_mut().try_for_each(|item| decode(item, inner))?
        }
        (kind, Value::Object(fields)) => {
            // A `Sequence` of objects is stored as an object of lists.
            let inner = if kind.is_some() { &feature["feature"] } else { feature };
            fields.iter_mut().try_for_each(|(name, field)| decode(field, &inner[name]))?
        }
        _ => {}
    }
    Ok(())
}
