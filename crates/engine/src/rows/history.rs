//! Messages as OpenAI's API and data sets hold them, in the form that a chat template takes.

use serde_json::{Value, json};

/// Leaves out nulls, gives every message a content, and makes the arguments of calls objects. `template` is the source.
pub(crate) fn normalise(messages: &mut [Value], template: &str) {
    let knows_developer = ["'developer'", "\"developer\""].iter().any(|role| template.contains(role));
    for message in messages {
        let Some(fields) = message.as_object_mut() else { continue };
        fields.retain(|key, value| !value.is_null() && !(key == "tool_calls" && *value == json!([])));
        fields.entry("content").or_insert("".into());
        if message["role"] == "developer" && !knows_developer {
            message["role"] = "system".into();
        }
        for arguments in arguments_in(message) {
            match arguments.as_str().map(str::trim) {
                Some("") => *arguments = json!({}),
                Some(text) => *arguments = text::json::parse(text.as_bytes()).unwrap_or_else(|_| arguments.clone()),
                None if arguments.is_null() => *arguments = json!({}),
                None => {}
            }
        }
    }
}

fn arguments_in(message: &mut Value) -> impl Iterator<Item = &mut Value> {
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    calls.filter_map(|call| {
        let function = if call.get("function").is_some() { &mut call["function"] } else { call };
        Some(function.as_object_mut()?.entry("arguments").or_insert(Value::Null))
    })
}

/// Normalised `messages`, with their calls in the form that `render` writes.
///
/// Most templates take an empty content and an object of arguments. DeepSeek's write calls only beside a null content,
/// and take arguments only as text.
pub(crate) fn fit_calls(messages: Vec<Value>, render: impl Fn(&[Value]) -> Option<String>) -> Vec<Value> {
    let calls = messages.iter().filter_map(|message| message["tool_calls"].as_array()).flatten();
    let names: Vec<_> = calls.filter_map(|call| call.get("function").unwrap_or(call)["name"].as_str()).collect();
    let Some(name) = names.last() else { return messages };
    let mentions = |messages: &[Value]| render(messages).map(|prompt| prompt.matches(name).count());
    let mut best = (mentions(&messages), None);
    for (has_null, has_texts) in [(true, false), (false, true), (true, true)] {
        let mut other = messages.clone();
        for message in other.iter_mut().filter(|message| message["tool_calls"].is_array()) {
            if has_null && message["content"] == "" {
                message["content"] = Value::Null;
            }
            for arguments in arguments_in(message).filter(|arguments| has_texts && !arguments.is_string()) {
                *arguments = text::json::to_string(arguments).into();
            }
        }
        let count = mentions(&other);
        if count > best.0 {
            best = (count, Some(other));
        }
        // Arguments as text help only a template that fails on objects.
        if best.0.is_some() && count.is_some() && !has_texts {
            break;
        }
    }
    best.1.unwrap_or(messages)
}
