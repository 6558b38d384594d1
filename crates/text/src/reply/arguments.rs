//! From the values that a reply holds to calls: their names, and their arguments with the types of the tools' schemas.

use serde_json::{Map, Value};

use super::literal::{self, OPEN, PENDING, PYTHON};

/// A call, or the beginning of one.
pub(super) struct Found {
    pub name: String,
    /// As JSON, or as much of that as is certain.
    pub arguments: String,
    pub has_arguments: bool,
}

/// Whether the way in which values are written shows their types.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Typing {
    /// All are texts.
    Untyped,
    /// It does, but models put quotes around numbers too.
    Typed,
    /// The reply itself says how to read each.
    Stated,
}

/// What has the name in a tool or a call. OpenAI's API puts that under `function`, and transformers may not.
pub fn function_of(tool: &Value) -> &Value {
    tool.get("function").unwrap_or(tool)
}

/// The function of `tools` that is called `name`.
pub(super) fn function<'a>(tools: &'a [Value], name: &str) -> Option<&'a Value> {
    tools.iter().map(function_of).find(|function| function["name"] == name)
}

/// The call that `item` is. Unless it `is_whole`, more of it may come. `None` if it is no call, or has no name yet.
pub(super) fn call_of(item: &Value, tools: &[Value], typing: Typing, is_whole: bool) -> Option<Found> {
    let call = item.get("function").filter(|inner| inner.is_object()).unwrap_or(item);
    let name = call["name"].as_str().filter(|name| !name.is_empty() && !name.contains([OPEN, PENDING]))?;
    let given = call.get("arguments").or(call.get("parameters"));
    let mut arguments = match given {
        Some(Value::Object(arguments)) => arguments.clone(),
        _ if !is_whole => {
            return Some(Found { name: name.into(), arguments: String::new(), has_arguments: given.is_some() });
        }
        Some(Value::String(text)) if !text.trim().is_empty() => crate::json::parse(text.as_bytes()).ok()?,
        // Any other key would hold the arguments in a way that is not known.
        None if call.as_object()?.keys().any(|key| !["name", "id", "type"].contains(&key.as_str())) => return None,
        None | Some(Value::Null | Value::String(_)) => Map::new(),
        Some(_) => return None,
    };
    if let Some(function) = function(tools, name).filter(|_| typing != Typing::Stated) {
        for (key, value) in &mut arguments {
            Allowed::of(&function["parameters"], key).convert(value, typing);
        }
    }
    let mut text = crate::json::to_string(&arguments);
    if !is_whole {
        text.truncate(certain_length(&text));
    }
    Some(Found { name: name.into(), arguments: text, has_arguments: given.is_some() })
}

/// The last brace is never certain, so that a call which breaks off is never valid JSON.
fn certain_length(json: &str) -> usize {
    match json.find([OPEN, PENDING]) {
        None => json.len() - 1,
        Some(place) if json[place..].starts_with(OPEN) => place,
        Some(place) => {
            json[..place].strip_suffix('"').map_or(place, |before| before.strip_suffix(',').unwrap_or(before).len())
        }
    }
}

/// `schemas`, and all that their references and combinations lead to inside `root`.
fn branches<'a>(root: &'a Value, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
    const MOST: usize = 256;
    let mut next = 0;
    while let Some(&schema) = schemas.get(next).filter(|_| next < MOST) {
        let referent = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
        let combined =
            ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
        schemas.extend(referent.into_iter().chain(combined));
        next += 1;
    }
    schemas
}

/// What a tool's schema allows for one argument.
struct Allowed<'a> {
    /// In the schema's order.
    types: Vec<&'a str>,
    constants: Vec<&'a Value>,
}

impl<'a> Allowed<'a> {
    fn of(parameters: &'a Value, key: &str) -> Self {
        let of_key = |object: &'a Value| object["properties"].get(key).or(object.get("additionalProperties"));
        let own = branches(parameters, vec![parameters]).into_iter().filter_map(of_key).collect();
        let mut allowed = Self { types: Vec::new(), constants: Vec::new() };
        for schema in branches(parameters, own) {
            let named = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
            allowed.types.extend(named.iter().filter_map(Value::as_str));
            allowed.types.extend((schema["nullable"] == true).then_some("null"));
            allowed.constants.extend(schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")));
        }
        allowed.types.extend(allowed.constants.iter().map(|constant| type_of(constant)));
        allowed
    }

    fn convert(&self, value: &mut Value, typing: Typing) {
        if typing == Typing::Typed && self.types.contains(&"string") || self.constants.contains(&&*value) {
            return;
        }
        match value {
            Value::String(text) if text.ends_with(OPEN) => {
                let may_be_null =
                    ["null", "None"].iter().any(|word| word.starts_with(text.trim_end_matches(OPEN).trim()));
                if self.types.iter().any(|&kind| kind != "string" && (kind != "null" || may_be_null)) {
                    *text = PENDING.into();
                }
            }
            Value::String(text) => {
                if let Some(converted) = self.types.iter().find_map(|kind| read_as(kind, text.trim())) {
                    *value = converted;
                }
            }
            // A key that came several times.
            Value::Array(items) if !self.types.contains(&"array") => {
                items.iter_mut().filter(|item| item.is_string()).for_each(|item| self.convert(item, typing));
            }
            _ => {}
        }
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::String(_) if crate::json::long_integer(value).is_none() => "string",
        Value::Number(_) | Value::String(_) => "number",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// `text` as a value of this `kind`, which is no string.
fn read_as(kind: &str, text: &str) -> Option<Value> {
    if kind == "boolean" {
        let is_one_of = |words: [&str; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        return (is_one_of(["true", "1"]) || is_one_of(["false", "0"])).then(|| is_one_of(["true", "1"]).into());
    }
    let value = crate::json::parse(text.as_bytes()).ok().or_else(|| literal::parse(text, &PYTHON))?;
    let whole = value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0 && number.abs() < 9e15);
    match (kind, whole) {
        ("integer", Some(whole)) => Some((whole as i64).into()),
        ("integer", None) => Some(value).filter(|value| type_of(value) == "number" && !value.is_f64()),
        _ => Some(value).filter(|value| kind != "string" && type_of(value) == kind),
    }
}
