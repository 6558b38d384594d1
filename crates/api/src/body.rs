//! Takes fields out of a request's body, and blames the field for what is wrong with it.

use engine::Error;
use serde_json::{Map, Value};

pub(crate) type Body = Map<String, Value>;

/// The fields, of these APIs and of other servers, that cannot change an answer.
const UNUSED: &str = "user metadata store service_tier safety_identifier prompt_cache_key prompt_cache_retention \
    prompt_cache_options prediction cache_prompt id_slot return_tokens return_token_ids timings_per_token \
    client_metadata storage_routing cache_control diagnostics inference_geo speed user_profile_id workspace_id";

pub(crate) fn drop_unused(body: &mut Body) {
    body.retain(|key, value| !value.is_null() && UNUSED.split_whitespace().all(|unused| unused != key));
}

pub(crate) fn refusal<T>(key: &str, problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Input(problem.into()).of_key(key))
}

/// `kind` says what `read` takes.
pub(crate) fn take<T>(
    body: &mut Body,
    key: &str,
    kind: &str,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<Option<T>, Error> {
    let wrong = || Error::Input(format!("{key} must be {kind}")).of_key(key);
    body.shift_remove(key).map(|value| read(&value).ok_or_else(wrong)).transpose()
}

pub(crate) fn take_flag(body: &mut Body, key: &str) -> Result<Option<bool>, Error> {
    take(body, key, "true or false", Value::as_bool)
}

pub(crate) fn take_list(body: &mut Body, key: &str) -> Result<Vec<Value>, Error> {
    Ok(take(body, key, "a list", |list| list.as_array().cloned())?.unwrap_or_default())
}

/// The object under `key`, which may have only the keys that are `known`. Null if it is absent.
pub(crate) fn take_object(body: &mut Body, key: &str, known: &[&str]) -> Result<Value, Error> {
    let Some(fields) = take(body, key, "an object", |object| object.as_object().cloned())? else {
        return Ok(Value::Null);
    };
    match fields.iter().find(|(name, value)| !value.is_null() && !known.contains(&name.as_str())) {
        Some((name, _)) => refusal(&format!("{key}.{name}"), format!("the field {key}.{name} is not supported")),
        None => Ok(fields.into()),
    }
}

/// Takes a field that has only one supported value.
pub(crate) fn take_only(body: &mut Body, key: &str, only: &Value) -> Result<(), Error> {
    if body.shift_remove(key).is_some_and(|value| value != *only) {
        return refusal(key, format!("{key} is supported only as {only}"));
    }
    Ok(())
}

/// Refuses the fields of chat completions that a translated request has no place for.
pub(crate) fn refuse_any(body: &Body, keys: &[&str]) -> Result<(), Error> {
    match keys.iter().find(|key| body.contains_key(**key)) {
        Some(key) => refusal(key, format!("the field {key:?} is not supported on this route")),
        None => Ok(()),
    }
}

/// Sets `key`, unless `value` is null.
pub(crate) fn put(body: &mut Body, key: &str, value: &Value) {
    if !value.is_null() {
        body.insert(key.into(), value.clone());
    }
}

/// A tool as chat completions have it. A template shows its keys in this order.
pub(crate) fn function_tool(name: &Value, description: &Value, parameters: &Value, strict: &Value) -> Value {
    let mut function = Body::new();
    for (key, value) in [("name", name), ("description", description), ("parameters", parameters), ("strict", strict)] {
        put(&mut function, key, value);
    }
    serde_json::json!({"type": "function", "function": function})
}

/// Appends `more` to the text under `key` of `message`, after `separator` if that has some already.
pub(crate) fn append(message: &mut Value, key: &str, more: &str, separator: &str) {
    let earlier = message[key].as_str().filter(|text| !text.is_empty());
    message[key] = earlier.map_or(more.into(), |earlier| format!("{earlier}{separator}{more}")).into();
}

pub(crate) fn add_call(message: &mut Value, id: &Value, name: &Value, arguments: &Value) {
    let call = serde_json::json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    match &mut message["tool_calls"] {
        Value::Array(calls) => calls.push(call),
        none => *none = vec![call].into(),
    }
}

/// The last message if it has this `role`, and else a new one. Parts of one role that follow each other are one turn.
pub(crate) fn turn<'a>(messages: &'a mut Vec<Value>, role: &Value) -> &'a mut Value {
    let begun = messages.pop_if(|last| last["role"] == *role);
    messages.push_mut(begun.unwrap_or_else(|| serde_json::json!({"role": role, "content": ""})))
}
