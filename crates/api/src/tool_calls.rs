//! Reads calls of tools, in the forms that the families' chat templates teach.

use serde_json::{Map, Value};

use crate::literal::Cursor;
use crate::tools::Tools;

/// What models write before their calls, and after them.
pub(crate) const MARKERS: &[&str] = &[
    // Qwen, SmolLM3 and Granite 4.
    "<tool_call>",
    "</tool_call>",
    "<function=",
    // Llama 3 and Mistral.
    "<|python_tag|>",
    "[TOOL_CALLS]",
    // Granite 3 and Phi-4.
    "<|tool_call|>",
    "<|/tool_call|>",
    // Gemma 4.
    "<|tool_call>",
    "<tool_call|>",
    // LFM2.
    "<|tool_call_start|>",
    "<|tool_call_end|>",
];

#[derive(Debug, PartialEq)]
pub(crate) struct ToolCall {
    pub name: String,
    pub arguments: Map<String, Value>,
}

/// The calls that `text` begins with, and the text after them. `None` unless they are whole calls of `tools`.
pub(crate) fn parse<'a>(text: &'a str, tools: &Tools) -> Option<(Vec<ToolCall>, &'a str)> {
    let mut cursor = Cursor { rest: text };
    let mut calls = Vec::new();
    let mut is_announced = false;
    loop {
        let marker = MARKERS.iter().filter(|marker| **marker != "<function=").find(|marker| cursor.eat(marker));
        if let Some(marker) = marker {
            is_announced = !["</tool_call>", "<|/tool_call|>", "<tool_call|>", "<|tool_call_end|>"].contains(marker);
            continue;
        }
        cursor.eat(";");
        let forms = [in_json, in_tags, in_python, after_name];
        let attempt = |form: &fn(&mut Cursor, &Tools) -> Option<Vec<ToolCall>>| {
            let mut ahead = cursor;
            Some((form(&mut ahead, tools)?, ahead))
        };
        let Some((found, ahead)) = forms.iter().find_map(attempt) else { break };
        calls.extend(found);
        cursor = ahead;
        is_announced = false;
    }
    let are_known = calls.iter().all(|call| tools.parameters.contains_key(&call.name));
    (!calls.is_empty() && are_known && !is_announced).then_some((calls, cursor.rest.trim()))
}

/// `{"name": ..., "arguments": {...}}`, or a list of those.
fn in_json(cursor: &mut Cursor, _: &Tools) -> Option<Vec<ToolCall>> {
    let one = |call: &Value| {
        let arguments = match call.get("arguments").or(call.get("parameters"))? {
            Value::String(text) => serde_json::from_str(text).ok()?,
            other => other.as_object()?.clone(),
        };
        Some(ToolCall { name: call["name"].as_str()?.into(), arguments })
    };
    match cursor.json()? {
        Value::Array(calls) => calls.iter().map(one).collect(),
        call => Some(vec![one(&call)?]),
    }
}

/// Qwen3.5's `<function=NAME><parameter=KEY>TEXT</parameter></function>`, where only the schema tells a text from a number.
fn in_tags(cursor: &mut Cursor, tools: &Tools) -> Option<Vec<ToolCall>> {
    cursor.expect("<function=")?;
    let name = cursor.until(">")?;
    let mut arguments = Map::new();
    while cursor.eat("<parameter=") {
        let key = cursor.until(">")?;
        let text = cursor.until("</parameter>")?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        let schema = &tools.parameters.get(name)?["properties"][key];
        let kinds = schema["anyOf"].as_array().into_iter().flatten().chain([schema]).map(|branch| &branch["type"]);
        let may_be_text = kinds
            .flat_map(|kind| kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice))
            .any(|kind| kind == "string");
        let mut literal = Cursor { rest: text };
        let value = literal.value(0).filter(|_| !may_be_text && literal.rest.trim().is_empty());
        arguments.insert(key.into(), value.unwrap_or(text.into()));
    }
    cursor.expect("</function>")?;
    Some(vec![ToolCall { name: name.into(), arguments }])
}

/// LFM2's and Llama 3.2's `[NAME(KEY=VALUE), ...]`.
fn in_python(cursor: &mut Cursor, _: &Tools) -> Option<Vec<ToolCall>> {
    cursor.expect("[")?;
    let mut calls = Vec::new();
    while !cursor.eat("]") {
        let name = cursor.word()?.into();
        cursor.expect("(")?;
        calls.push(ToolCall { name, arguments: cursor.fields(")", 0)? });
        cursor.eat(",");
    }
    Some(calls)
}

/// Gemma 4's `call:NAME{KEY:VALUE}`, and Mistral's `NAME[ARGS]{...}`.
fn after_name(cursor: &mut Cursor, _: &Tools) -> Option<Vec<ToolCall>> {
    let is_gemmas = cursor.eat("call:");
    let name = cursor.word()?.into();
    if cursor.eat("[CALL_ID]") {
        cursor.word()?;
    }
    if !is_gemmas {
        cursor.expect("[ARGS]")?;
    }
    cursor.expect("{")?;
    Some(vec![ToolCall { name, arguments: cursor.fields("}", 0)? }])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tools() -> Tools {
        let properties =
            json!({"city": {"type": "string"}, "zip": {"type": ["string", "null"]}, "days": {"type": "array"}});
        let tools = json!([{"function": {"name": "get-weather", "parameters": {"properties": properties}}}]);
        Tools::new(Some(&tools), &json!("auto"), true).unwrap().unwrap()
    }

    #[test]
    fn every_familys_form_gives_the_same_call() {
        let arguments = json!({"city": "O'Fallon \"N\"", "zip": "123", "days": [1, true]});
        let call = json!({"name": "get-weather", "arguments": arguments});
        let forms = [
            call.to_string(),
            format!("<tool_call>\n{call}\n</tool_call>"),
            format!("<|python_tag|>{}", json!({"name": "get-weather", "parameters": arguments})),
            format!("[TOOL_CALLS] [{call}]"),
            format!("[TOOL_CALLS]get-weather[ARGS]{arguments}"),
            format!("<|tool_call|>[{call}]<|/tool_call|>"),
            "<tool_call>\n<function=get-weather>\n<parameter=city>\nO'Fallon \"N\"\n</parameter>\n<parameter=zip>\n123\n\
             </parameter>\n<parameter=days>\n[1, true]\n</parameter>\n</function>\n</tool_call>"
                .into(),
            r#"<|tool_call>call:get-weather{city:<|"|>O'Fallon "N"<|"|>,zip:<|"|>123<|"|>,days:[1,true]}<tool_call|>"#.into(),
            r#"<|tool_call_start|>[get-weather(city='O\'Fallon "N"', zip="123", days=[1, True])]<|tool_call_end|>"#.into(),
        ];
        for form in forms {
            let twice = format!("{form}\n{form} Done.");
            let (calls, rest) = parse(&twice, &tools()).unwrap();
            assert_eq!((calls.len(), rest), (2, "Done."), "{form}");
            assert_eq!(
                (calls[1].name.as_str(), Value::from(calls[1].arguments.clone())),
                ("get-weather", arguments.clone())
            );
        }
    }

    #[test]
    fn what_is_no_whole_call_of_a_known_tool_stays_text() {
        let call = r#"{"name": "get-weather", "arguments": {}}"#;
        let deep = format!("[get-weather(a={}", "[".repeat(100_000));
        let cut_off = format!("<tool_call>{call}</tool_call><tool_call>{{\"na");
        for text in ["[1, 2]", "[]", r#"{"name": "other", "arguments": {}}"#, &call[..30], &cut_off, &deep] {
            assert_eq!(parse(text, &tools()), None);
        }
    }
}
