//! A request of the Messages API as a chat completion.

use engine::Error;
use serde_json::{Value, json};

use crate::body::{Body, add_call, append, function_tool, put, refusal, refuse_any, take_list, take_object, turn};

pub(crate) fn eager_tools(body: &Body) -> Vec<String> {
    let tools = body.get("tools").and_then(Value::as_array).into_iter().flatten();
    tools
        .filter(|tool| tool["eager_input_streaming"] == true)
        .filter_map(|tool| tool["name"].as_str().map(String::from))
        .collect()
}

pub(crate) fn translate(body: &mut Body) -> Result<(), Error> {
    refuse_any(body, &["n", "logprobs", "top_logprobs", "response_format"])?;
    let mut messages = Vec::new();
    if let Some(system) = body.shift_remove("system").filter(|system| *system != "" && *system != json!([])) {
        messages.push(json!({"role": "system", "content": text_of(&system, "system")?}));
    }
    let given = take_list(body, "messages")?;
    if given.is_empty() {
        return refusal("messages", "messages must have at least one message");
    }
    given.iter().try_for_each(|message| add_message(&mut messages, message))?;
    // A last message of the assistant's is the start of the answer.
    messages.pop_if(|last| *last == json!({"role": "assistant", "content": ""}));
    if messages.last().is_some_and(|last| last["role"] == "assistant" && last["tool_calls"].is_null()) {
        body.insert("continue_final_message".into(), true.into());
    }
    body.insert("messages".into(), messages.into());

    let stops = body.shift_remove("stop_sequences").unwrap_or_default();
    put(body, "stop", &stops);
    // It lets a server leave out old turns, and this one keeps all that it is sent.
    body.shift_remove("context_management");
    let output = take_object(body, "output_config", &["effort", "format"])?;
    put(body, "reasoning_effort", &output["effort"]);
    let format = body.shift_remove("output_format").unwrap_or_else(|| output["format"].clone());
    put(body, "response_format", &format);
    let thinking = take_object(body, "thinking", &["type", "budget_tokens", "display"])?;
    match thinking["type"].as_str() {
        Some("enabled" | "adaptive") => put(body, "reasoning", &json!("on")),
        Some("disabled") => put(body, "reasoning", &json!("off")),
        _ if thinking.is_null() => {}
        _ => return refusal("thinking", "thinking must have the type enabled, adaptive or disabled"),
    }
    translate_tools(body)
}

fn translate_tools(body: &mut Body) -> Result<(), Error> {
    let tool = |tool: &Value| match tool["type"].as_str() {
        None | Some("custom") => {
            Ok(function_tool(&tool["name"], &tool["description"], &tool["input_schema"], &tool["strict"]))
        }
        Some(kind) => {
            refusal("tools", format!("a tool of the type {kind:?} is not supported; only the client's own are"))
        }
    };
    let tools = take_list(body, "tools")?.iter().map(tool).collect::<Result<Vec<_>, _>>()?;
    body.extend((!tools.is_empty()).then(|| ("tools".into(), tools.into())));
    let choice = take_object(body, "tool_choice", &["type", "name", "disable_parallel_tool_use"])?;
    let translated = match choice["type"].as_str() {
        Some("auto" | "none") => choice["type"].clone(),
        Some("any") => json!("required"),
        Some("tool") => json!({"type": "function", "function": {"name": choice["name"]}}),
        _ if choice.is_null() => Value::Null,
        _ => return refusal("tool_choice", "tool_choice must have the type auto, any, tool or none"),
    };
    put(body, "tool_choice", &translated);
    if choice["disable_parallel_tool_use"] == true {
        body.insert("parallel_tool_calls".into(), false.into());
    }
    Ok(())
}

fn unsupported<T>(block: &Value, key: &str) -> Result<T, Error> {
    refusal(
        key,
        format!(
            "{key} has a block of the type {}, which is not supported there; runner takes only text",
            block["type"]
        ),
    )
}

/// `key` is the field that has it.
fn text_of(content: &Value, key: &str) -> Result<String, Error> {
    let text_of_block =
        |block: &Value| block["text"].as_str().map_or_else(|| unsupported(block, key), |text| Ok(text.to_owned()));
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(blocks) => Ok(blocks.iter().map(text_of_block).collect::<Result<Vec<_>, _>>()?.join("\n")),
        _ => refusal(key, format!("{key} has a content that is neither a text nor a list of blocks")),
    }
}

fn add_message(messages: &mut Vec<Value>, given: &Value) -> Result<(), Error> {
    let role = &given["role"];
    if ["user", "assistant", "system"].iter().all(|known| role != known) {
        return refusal("messages", "a message's role must be user or assistant");
    }
    let blocks = match &given["content"] {
        Value::String(text) => &vec![json!({"type": "text", "text": text})],
        Value::Array(blocks) => blocks,
        _ => return refusal("messages", "a message's content must be a text, or a list of blocks"),
    };
    for block in blocks {
        let text =
            |key: &str| block[key].as_str().map_or_else(|| refusal("messages", format!("a block lacks its {key}")), Ok);
        match (block["type"].as_str().unwrap_or_default(), role == "assistant") {
            ("text", _) => append(turn(messages, role), "content", text("text")?, "\n"),
            ("thinking", true) => append(turn(messages, role), "reasoning_content", text("thinking")?, "\n"),
            // Only the server that wrote it can read it.
            ("redacted_thinking", true) => {}
            ("tool_use", true) => add_call(turn(messages, role), &block["id"], &json!(text("name")?), &block["input"]),
            ("tool_result", false) => {
                let content = text_of(&block["content"], "messages")?;
                messages.push(json!({"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}));
            }
            _ => return unsupported(block, "messages"),
        }
    }
    Ok(())
}
