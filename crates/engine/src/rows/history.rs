//! Messages as OpenAI's API and data sets hold them, in the form that a chat template takes.

use serde_json::{Value, json};
use text::reply::function_of;

use crate::error::Error;
use crate::rows::tool_text::text_of;

/// Leaves out nulls, gives every message a content, and makes the arguments of calls objects. `template` is the source.
pub(crate) fn normalise(messages: &mut [Value], template: &str) {
    let knows_developer = ["'developer'", "\"developer\""].iter().any(|role| template.contains(role));
    for message in messages {
        let Some(fields) = message.as_object_mut() else { continue };
        fields.retain(|key, value| !(value.is_null() || key == "tool_calls" && *value == json!([])));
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
        let function = function.as_object_mut()?;
        // OpenAI's clients send the arguments before the name, and some templates write the keys as they come.
        if function.keys().next().is_some_and(|first| first == "arguments") {
            let arguments = function.shift_remove("arguments")?;
            function.insert("arguments".into(), arguments);
        }
        Some(function.entry("arguments").or_insert(Value::Null))
    })
}

/// Normalised `messages`, with their calls in the form that `render` writes.
///
/// Most templates take an empty content and an object of arguments. DeepSeek's write calls only beside a null content,
/// and take arguments only as text.
pub(crate) fn fit_calls(
    messages: Vec<Value>,
    render: impl Fn(&[Value]) -> Option<String>,
) -> Result<Vec<Value>, Error> {
    let calls = messages.iter().filter_map(|message| message["tool_calls"].as_array()).flatten();
    let names: Vec<_> = calls.filter_map(|call| function_of(call)["name"].as_str()).collect();
    let Some(name) = names.last() else { return Ok(messages) };
    // The best form is the one whose prompt names the last function most often. One that fails ranks lowest.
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
    if best.0.is_some() {
        return Ok(best.1.unwrap_or(messages));
    }
    let mut messages = messages;
    if let Some(arguments) = messages.iter_mut().flat_map(arguments_in).find(|arguments| !arguments.is_object()) {
        let problem = format!(
            "the arguments of an earlier call are not a JSON object, which the chat template needs: {arguments}"
        );
        return Err(Error::Input(problem).of_key("messages"));
    }
    Ok(messages)
}

/// `messages` with all their system messages joined into a first one, if `render` takes only that.
pub(crate) fn fit_system(messages: Vec<Value>, render: impl Fn(&[Value]) -> Option<String>) -> Vec<Value> {
    let is_system = |message: &Value| message["role"] == "system";
    let trial = ["system", "user", "system", "user"].map(|role| json!({"role": role, "content": "a"}));
    if !messages.iter().skip(1).any(is_system) || render(&trial).is_some() {
        return messages;
    }
    let (system, turns): (Vec<_>, Vec<_>) = messages.into_iter().partition(is_system);
    let joined = Vec::from_iter(system.iter().map(text_of)).join("\n\n");
    [json!({"role": "system", "content": joined})].into_iter().chain(turns).collect()
}
