//! Conversations in ShareGPT's form, whose turns have `from` and `value`.

use engine::Error;
use serde_json::{Map, Value, json};

use crate::entry::refusal;

const KEYS: [&str; 3] = ["messages", "conversations", "conversation"];

fn is_turn(turn: &Value) -> bool {
    turn["from"].is_string() || turn["role"].is_string()
}

/// The conversation of a row, in either form, and its key. A row with a prompt has none but `messages`.
pub(crate) fn conversation(keys: &Map<String, Value>) -> Option<(&'static str, &Vec<Value>)> {
    let has_prompt = keys.get("prompt").is_some_and(|prompt| !prompt.is_null());
    let turns_under =
        |&key: &&'static str| Some((key, keys.get(key)?.as_array().filter(|turns| turns.iter().any(is_turn))?));
    KEYS[..if has_prompt { 1 } else { KEYS.len() }].iter().find_map(turns_under)
}

/// A turn as a message of OpenAI's form.
pub(crate) fn message(turn: &Value) -> Result<Value, Error> {
    let Some(speaker) = turn["from"].as_str().filter(|_| turn["role"].is_null()) else { return Ok(turn.clone()) };
    let Some(content) = turn["value"].as_str() else {
        return refusal(format!("a turn from {speaker:?} has no text under \"value\""));
    };
    let role = match speaker.to_lowercase().as_str() {
        "system" => "system",
        "human" | "user" => "user",
        "gpt" | "assistant" | "chatgpt" | "bard" | "bing" | "model" => "assistant",
        "observation" | "tool" => "tool",
        "function_call" => return calls(content),
        _ => {
            return refusal(format!(
                "a turn is from {speaker:?}, and not from system, human, gpt, function_call or observation"
            ));
        }
    };
    Ok(json!({"role": role, "content": content}))
}

fn calls(content: &str) -> Result<Value, Error> {
    let functions = match text::json::parse(content.as_bytes()) {
        Ok(Value::Array(several)) => several,
        Ok(one @ Value::Object(_)) => vec![one],
        _ => return refusal("a turn from function_call is not JSON with a name and arguments"),
    };
    let calls = functions.into_iter().map(|function| json!({"type": "function", "function": function}));
    Ok(json!({"role": "assistant", "content": "", "tool_calls": Vec::from_iter(calls)}))
}

/// Puts the row's conversation under `messages`, with its `system` first if it is ShareGPT's.
pub(crate) fn translate(keys: &mut Map<String, Value>) -> Result<(), Error> {
    let is_foreign =
        |(key, turns): &(_, &Vec<Value>)| *key != "messages" || turns.iter().all(|turn| turn["role"].is_null());
    let Some((key, turns)) = conversation(keys).filter(is_foreign) else { return Ok(()) };
    let mut messages = turns.iter().map(message).collect::<Result<Vec<_>, _>>()?;
    let has_system = keys.get("system").and_then(Value::as_str).is_some_and(|system| !system.is_empty());
    if has_system && messages[0]["role"] != "system" {
        messages.insert(0, json!({"role": "system", "content": keys.shift_remove("system")}));
    }
    keys.shift_remove(key);
    keys.insert("messages".into(), messages.into());
    Ok(())
}
