//! A request of the Responses API as a chat completion.

use engine::Error;
use serde_json::{Value, json};

use crate::body::{
    Body, add_call, append, function_tool, put, refusal, refuse_any, take, take_list, take_object, take_only, turn,
};

/// The fields that a response repeats.
pub(crate) fn echoed(body: &Body) -> Value {
    let mut echoed = json!({"parallel_tool_calls": true, "tool_choice": "auto", "tools": []});
    let keys = "instructions max_output_tokens metadata parallel_tool_calls reasoning temperature text tool_choice tools top_p";
    for (key, value) in keys.split(' ').filter_map(|key| body.get_key_value(key)).filter(|(_, value)| !value.is_null())
    {
        echoed[key] = value.clone();
    }
    echoed
}

pub(crate) fn translate(body: &mut Body) -> Result<(), Error> {
    if let Some(key) =
        ["previous_response_id", "conversation", "prompt"].into_iter().find(|key| body.contains_key(*key))
    {
        return refusal(
            key,
            format!("this server stores nothing, so {key} cannot be used; send the whole conversation in input"),
        );
    }
    refuse_any(body, &["messages", "n", "response_format"])?;
    take_only(body, "background", &json!(false))?;
    take_only(body, "truncation", &json!("disabled"))?;
    // It counts only the calls of built-in tools.
    body.shift_remove("max_tool_calls");

    let mut messages = Vec::new();
    if let Some(text) = take(body, "instructions", "a text", |text| text.as_str().map(String::from))? {
        messages.push(json!({"role": "system", "content": text}));
    }
    match body.shift_remove("input") {
        Some(Value::String(text)) => messages.push(json!({"role": "user", "content": text})),
        Some(Value::Array(items)) => items.iter().try_for_each(|item| add_item(&mut messages, item))?,
        _ => return refusal("input", "input must be a text, or a list of items"),
    }
    body.insert("messages".into(), messages.into());

    let limit = body.shift_remove("max_output_tokens").unwrap_or_default();
    put(body, "max_completion_tokens", &limit);
    // The thinking is given whole, so there is nothing to summarise.
    let reasoning = take_object(body, "reasoning", &["effort", "summary", "generate_summary", "context"])?;
    put(body, "reasoning_effort", &reasoning["effort"]);
    let text = take_object(body, "text", &["format", "verbosity"])?;
    put(body, "response_format", &text["format"]);
    put(body, "verbosity", &text["verbosity"]);
    if take_list(body, "include")?.iter().any(|included| included == "message.output_text.logprobs") {
        body.insert("logprobs".into(), true.into());
    }
    let tools = take_list(body, "tools")?.iter().map(tool).collect::<Result<Vec<_>, _>>()?;
    body.extend((!tools.is_empty()).then(|| ("tools".into(), tools.into())));
    Ok(())
}

fn tool(tool: &Value) -> Result<Value, Error> {
    if tool["type"] != "function" {
        return refusal("tools", format!("a tool of the type {} is not supported; only functions are", tool["type"]));
    }
    Ok(function_tool(&tool["name"], &tool["description"], &tool["parameters"], &tool["strict"]))
}

fn text_of(content: &Value) -> Result<String, Error> {
    let text_of_part = |part: &Value| match part["text"].as_str().or(part["refusal"].as_str()) {
        Some(text) => Ok(text.to_owned()),
        None => refusal("input", format!("input has a part of the type {}, and runner takes only text", part["type"])),
    };
    match content {
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => parts.iter().map(text_of_part).collect(),
        _ => refusal("input", "the content or the output of an item of input must be a text, or a list of parts"),
    }
}

/// The assistant's thinking, text and calls are items of their own, and one message of a chat.
fn assistant(messages: &mut Vec<Value>) -> &mut Value {
    turn(messages, &json!("assistant"))
}

fn add_item(messages: &mut Vec<Value>, item: &Value) -> Result<(), Error> {
    match (item["type"].as_str().unwrap_or("message"), item["role"].as_str()) {
        ("message", Some("assistant")) => append(assistant(messages), "content", &text_of(&item["content"])?, "\n"),
        ("message", _) => messages.push(json!({"role": item["role"], "content": text_of(&item["content"])?})),
        ("reasoning", _) => {
            if let Some(parts) = [&item["content"], &item["summary"]].into_iter().find(|parts| parts.get(0).is_some()) {
                append(assistant(messages), "reasoning_content", &text_of(parts)?, "\n");
            }
        }
        ("function_call", _) => add_call(assistant(messages), &item["call_id"], &item["name"], &item["arguments"]),
        ("function_call_output", _) => {
            messages
                .push(json!({"role": "tool", "tool_call_id": item["call_id"], "content": text_of(&item["output"])?}));
        }
        ("item_reference", _) => {
            return refusal("input", "this server stores nothing, so input cannot refer to an item by its id");
        }
        (kind, _) => return refusal("input", format!("an item of the type {kind:?} is not supported in input")),
    }
    Ok(())
}
