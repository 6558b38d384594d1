//! The lines of OpenAI's Batch files, in and out.

use engine::{Finish, Record};
use serde_json::{Map, Value, json};

use crate::error::refusal;
use crate::{Error, tool_calls};

/// The fields of a request that cannot change its answer.
const UNUSED: [&str; 8] =
    ["model", "user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "stream_options"];

/// A request in a Batch file.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) custom_id: Value,
    model: Value,
    is_chat: bool,
    may_call_tools: bool,
}

impl Call {
    /// `None` if these are the keys of an ordinary row.
    pub(crate) fn of(keys: &Map<String, Value>) -> Option<Self> {
        let body = keys.get("body").filter(|body| body.is_object())?;
        let url = keys.get("url")?.as_str()?;
        if keys.contains_key("prompt") || keys.contains_key("messages") {
            return None;
        }
        Some(Self {
            custom_id: keys.get("custom_id")?.clone(),
            model: body["model"].clone(),
            is_chat: url == "/v1/chat/completions",
            may_call_tools: body["tools"].get(0).is_some() && body["tool_choice"] != "none",
        })
    }

    /// The keys of the row that this call's `line` asks for.
    pub(crate) fn row(&self, mut line: Map<String, Value>) -> Result<Map<String, Value>, Error> {
        if !self.is_chat && line["url"] != "/v1/completions" {
            return refusal(format!("its url is {}, and not /v1/chat/completions or /v1/completions", line["url"]));
        }
        let Some(Value::Object(mut row)) = line.shift_remove("body") else { unreachable!("a call has a body") };
        row.retain(|key, value| !value.is_null() && !UNUSED.contains(&key.as_str()));
        let only_values = [
            ("n", vec![json!(1)]),
            ("best_of", vec![json!(1)]),
            ("stream", vec![json!(false)]),
            ("echo", vec![json!(false)]),
            ("parallel_tool_calls", vec![json!(true)]),
            ("tool_choice", vec![json!("auto"), json!("none")]),
        ];
        for (key, allowed) in only_values {
            if let Some(value) = row.shift_remove(key).filter(|value| !allowed.contains(value)) {
                return refusal(format!("{key} = {value} is not supported"));
            }
        }
        if !self.may_call_tools {
            row.shift_remove("tools");
        }
        // For plain completions, this is the number of candidates.
        if let Some(count) = row.get("logprobs").filter(|count| count.is_number()).cloned() {
            row.insert("logprobs".into(), true.into());
            row.insert("top_logprobs".into(), count);
        }
        for message in row.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten() {
            fit_to_templates(message);
        }
        match engine::JsonRow::new(row.clone())?.meta.keys().next() {
            Some(key) => refusal(format!("the field {key:?} of the body is not supported")),
            None => Ok(row),
        }
    }

    /// The line of the output for this call. It holds the whole of `record` too. `spell` gives a token's bytes.
    pub fn output(&self, record: &Record, spell: &dyn Fn(u32) -> Vec<u8>) -> Value {
        let name = self.custom_id.as_str().map_or_else(|| self.custom_id.to_string(), String::from);
        let mut response = Value::Null;
        if record.error.is_none() {
            let prompt = record.prompt_tokens.len();
            let output = record.tokens.len();
            let body = json!({
                "id": format!("{}-{name}", if self.is_chat { "chatcmpl" } else { "cmpl" }),
                "object": if self.is_chat { "chat.completion" } else { "text_completion" },
                "created": std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
                "model": if self.model.is_string() { &self.model } else { &record.settings["model"] },
                "choices": [self.choice(record, &name, spell)],
                "usage": {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output},
            });
            response = json!({"status_code": 200, "request_id": format!("req_{name}"), "body": body});
        }
        json!({
            "id": format!("batch_req_{name}"),
            "custom_id": self.custom_id,
            "response": response,
            "error": record.error.as_ref().map(|message| json!({"code": "invalid_request", "message": message})),
            "record": record.to_json(),
        })
    }

    fn choice(&self, record: &Record, name: &str, spell: &dyn Fn(u32) -> Vec<u8>) -> Value {
        let is_cut_off = matches!(record.finish_reason, Finish::Length | Finish::Context);
        let reason = if is_cut_off { "length" } else { "stop" };
        if !self.is_chat {
            let logprobs = text_logprobs(record, spell);
            return json!({"index": 0, "text": record.text, "logprobs": logprobs, "finish_reason": reason});
        }
        let message = json!({"role": "assistant", "content": record.text});
        let logprobs = chat_logprobs(record, spell);
        let mut choice = json!({"index": 0, "message": message, "logprobs": logprobs, "finish_reason": reason});
        if let Some((text, calls)) = tool_calls::split(&record.text).filter(|_| self.may_call_tools && !is_cut_off) {
            let describe = |(index, call): (usize, &tool_calls::ToolCall)| {
                let function = json!({"name": call.name, "arguments": call.arguments});
                json!({"id": format!("call_{name}_{index}"), "type": "function", "function": function})
            };
            choice["message"]["content"] = Some(text).filter(|text| !text.is_empty()).into();
            choice["message"]["tool_calls"] = calls.iter().enumerate().map(describe).collect();
            choice["finish_reason"] = "tool_calls".into();
        }
        choice
    }
}

/// Chat templates know `system`, and take a call's arguments as an object.
fn fit_to_templates(message: &mut Value) {
    if message["role"] == "developer" {
        message["role"] = "system".into();
    }
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(arguments) = call.pointer_mut("/function/arguments")
            && let Some(Ok(parsed)) = arguments.as_str().map(serde_json::from_str)
        {
            *arguments = parsed;
        }
    }
}

/// With the digits that a record has for it.
fn number(value: f32) -> Value {
    value.to_string().parse::<f64>().ok().into()
}

fn candidates(record: &Record, step: usize) -> &[engine::Candidate] {
    record.top_logprobs.as_ref().map_or(&[], |steps| &steps[step])
}

fn chat_logprobs(record: &Record, spell: &dyn Fn(u32) -> Vec<u8>) -> Option<Value> {
    let describe = |token: u32, logprob: f32| {
        let bytes = spell(token);
        json!({"token": String::from_utf8_lossy(&bytes), "logprob": number(logprob), "bytes": bytes})
    };
    let mut content = Vec::new();
    for (step, (&token, &logprob)) in record.tokens.iter().zip(record.logprobs.as_ref()?).enumerate() {
        let mut entry = describe(token, logprob);
        entry["top_logprobs"] = candidates(record, step).iter().map(|top| describe(top.token, top.logprob)).collect();
        content.push(entry);
    }
    Some(json!({"content": content}))
}

fn text_logprobs(record: &Record, spell: &dyn Fn(u32) -> Vec<u8>) -> Option<Value> {
    let logprobs: Vec<_> = record.logprobs.as_ref()?.iter().copied().map(number).collect();
    let mut texts = Vec::new();
    let mut offsets = Vec::new();
    let mut tops = Vec::new();
    let mut offset = 0;
    for (step, &token) in record.tokens.iter().enumerate() {
        let text = String::from_utf8_lossy(&spell(token)).into_owned();
        offsets.push(offset);
        offset += text.chars().count();
        texts.push(text);
        tops.push(Map::from_iter(candidates(record, step).iter().map(|top| (top.text.clone(), number(top.logprob)))));
    }
    Some(json!({"tokens": texts, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets}))
}
