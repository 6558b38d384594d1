//! Finds calls of tools in a model's text, in the two forms that most chat templates teach.

use serde_json::Value;

/// A function's name, and its arguments as JSON text.
pub(crate) struct ToolCall {
    pub name: String,
    pub arguments: String,
}

impl ToolCall {
    fn parse(text: &str) -> Option<Self> {
        let call: Value = serde_json::from_str(text).ok()?;
        let arguments = call.get("arguments").or(call.get("parameters")).filter(|arguments| arguments.is_object())?;
        Some(Self { name: call["name"].as_str()?.into(), arguments: arguments.to_string() })
    }
}

/// The text beside the calls, and the calls: one bare JSON object, or any number between `<tool_call>` tags. `None` if
/// there is no call, or one is malformed.
pub(crate) fn split(text: &str) -> Option<(String, Vec<ToolCall>)> {
    if let Some(call) = ToolCall::parse(text) {
        return Some((String::new(), vec![call]));
    }
    let mut pieces = text.split("<tool_call>");
    let mut rest = pieces.next()?.to_owned();
    let mut calls = Vec::new();
    for piece in pieces {
        let (call, after) = piece.split_once("</tool_call>")?;
        calls.push(ToolCall::parse(call)?);
        rest += after;
    }
    (!calls.is_empty()).then(|| (rest.trim().into(), calls))
}
