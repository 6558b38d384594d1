//! The keys of OpenAI's API, of vLLM and of transformers that stand for our settings in another form.

use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::settings::list::Setting;

/// `row` with our keys in their place.
pub(crate) fn translated(mut row: Map<String, Value>) -> Result<Map<String, Value>, Error> {
    let mut take = |key: &str| row.shift_remove(key).filter(|value| !value.is_null());
    let format = take("response_format");
    let penalty = take("repetition_penalty");
    let stop_strings = take("stop_strings");
    let do_sample = take("do_sample");
    let structured = take("structured_outputs");
    let guided = ["json", "regex", "choice", "grammar"].map(|kind| (kind, take(&format!("guided_{kind}"))));

    for (kind, value) in guided {
        value.map_or(Ok(()), |value| set_constraint(&mut row, kind, value, &format!("guided_{kind}")))?;
    }
    if let Some(structured) = structured {
        let Value::Object(kinds) = structured else { return refusal("structured_outputs", "must be an object") };
        for (kind, value) in kinds.into_iter().filter(|(_, value)| !value.is_null() && *value != false) {
            set_constraint(&mut row, &kind, value, "structured_outputs")?;
        }
    }
    if let Some(schema) = format.as_ref().map(schema_of).transpose()?.flatten() {
        set(&mut row, Setting::JsonSchema, schema, "response_format")?;
    }
    if let Some(penalty) = penalty {
        set(&mut row, Setting::RepeatPenalty, penalty, "repetition_penalty")?;
        // transformers counts the whole history.
        if given(&row, Setting::RepeatLastN).is_none() {
            row.insert(Setting::RepeatLastN.name().into(), json!(-1));
        }
    }
    if let Some(strings) = stop_strings {
        // transformers leaves them in the text.
        set(&mut row, Setting::ReversePrompt, strings, "stop_strings")?;
    }
    match do_sample {
        None => {}
        Some(Value::Bool(true)) if given(&row, Setting::Temp).is_some() => {}
        Some(Value::Bool(samples)) => {
            row.retain(|key, _| Setting::from_key(key) != Some(Setting::Temp));
            row.insert(Setting::Temp.name().into(), json!(if samples { 1 } else { 0 }));
        }
        Some(_) => return refusal("do_sample", "must be true or false"),
    }
    Ok(row)
}

fn refusal<T>(key: &str, problem: &str) -> Result<T, Error> {
    Err(Error::Input(format!("{key} {problem}")).of_key(key))
}

/// `kind` is one of vLLM's kinds of constraint.
fn set_constraint(row: &mut Map<String, Value>, kind: &str, value: Value, their_key: &str) -> Result<(), Error> {
    let (setting, value) = match kind {
        "json" => (Setting::JsonSchema, value),
        "json_object" => (Setting::JsonSchema, json!({"type": "object"})),
        "regex" => (Setting::Regex, value),
        "grammar" => (Setting::Grammar, value),
        "choice" => match serde_json::from_value::<Vec<String>>(value) {
            Ok(choices) if !choices.is_empty() => {
                (Setting::Regex, Vec::from_iter(choices.iter().map(|choice| regex::escape(choice))).join("|").into())
            }
            _ => return refusal(their_key, "must give its choices as a list of texts"),
        },
        _ => return refusal(their_key, &format!("has {kind:?}, which is not supported")),
    };
    set(row, setting, value, their_key)
}

fn given(row: &Map<String, Value>, setting: Setting) -> Option<&String> {
    row.iter().find(|(key, value)| Setting::from_key(key) == Some(setting) && !value.is_null()).map(|(key, _)| key)
}

fn set(row: &mut Map<String, Value>, setting: Setting, value: Value, their_key: &str) -> Result<(), Error> {
    if let Some(key) = given(row, setting) {
        return refusal(key, &format!("is given twice, also as {their_key}"));
    }
    row.insert(setting.name().into(), value);
    Ok(())
}

fn schema_of(format: &Value) -> Result<Option<Value>, Error> {
    // llama-server takes the schema directly beside the type.
    let schema = format["json_schema"].get("schema").or(format.get("schema")).cloned();
    match (format["type"].as_str(), schema) {
        (Some("text"), None) => Ok(None),
        (Some("json_object"), None) => Ok(Some(json!({"type": "object"}))),
        (Some("json_object" | "json_schema"), Some(schema)) => Ok(Some(schema)),
        _ => refusal("response_format", "must have the type text, json_object, or json_schema with json_schema.schema"),
    }
}
