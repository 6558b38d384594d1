//! Tools, their calls and their results as plain messages, for a chat template that knows none of them.

use serde_json::{Value, json};
use text::reply::function_of;

const INTRODUCTION: &str = "You can call these functions:";
const INSTRUCTION: &str =
    r#"To call one, answer with nothing but JSON of the form {"name": NAME, "arguments": {...}}."#;

pub(crate) fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().unwrap_or_default().into(),
    }
}

/// `messages` with `tools` described in the system message.
pub(crate) fn spell_out(messages: &[Value], tools: &[Value]) -> Vec<Value> {
    let (system, turns) = messages.split_at(usize::from(
        messages.first().is_some_and(|first| first["role"] == "system" || first["role"] == "developer"),
    ));
    let mut lines: Vec<_> = system.iter().map(|message| text_of(message) + "\n").collect();
    lines.push(INTRODUCTION.into());
    lines.extend(tools.iter().map(|tool| text::json::to_string(function_of(tool))));
    lines.push(INSTRUCTION.into());
    let mut spelled = vec![json!({"role": "system", "content": lines.join("\n")})];
    for message in turns {
        let mut lines = Vec::from_iter(Some(text_of(message)).filter(|text| !text.is_empty()));
        let calls = message["tool_calls"].as_array().into_iter().flatten();
        lines.extend(calls.map(|call| text::json::to_string(function_of(call))));
        let text = lines.join("\n");
        if message["role"] != "tool" {
            spelled.push(json!({"role": message["role"], "content": text}));
            continue;
        }
        // Templates want the two sides to take turns, also after several calls.
        let earlier = spelled.pop_if(|last| last["role"] == "user").map_or(String::new(), |last| text_of(&last) + "\n");
        spelled.push(json!({"role": "user", "content": format!("{earlier}The function returned: {text}")}));
    }
    spelled
}
