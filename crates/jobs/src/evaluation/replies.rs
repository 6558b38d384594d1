//! In a chat, what is judged of a reply and of the right answer: the calls, or else the content.

use std::sync::{Arc, LazyLock};

use eval::{Answer, Call};
use serde_json::Value;
use text::reply::{Format, Options, Reader, Reply};

use crate::errors::Result;

/// A right answer is read by the common forms, so that it is the same for every set-up.
static ANY_MODEL: LazyLock<Arc<Format>> =
    LazyLock::new(|| Format::new("", None, None).expect("it has no template").into());

fn read(expected: &str, tools: &Value) -> Reply {
    let mut options = Options::default();
    options.reads_calls = true;
    options.tools = tools.as_array().cloned().unwrap_or_default();
    Reader::new(&ANY_MODEL, options).read(expected)
}

fn calls_in_json(text: &str) -> Option<Vec<Call>> {
    Call::list(&text::json::parse(text.as_bytes()).ok()?).filter(|calls| !calls.is_empty())
}

/// Whether `expected` spells a call between markers, which the model's reply must then be searched for.
pub fn has_marked_call(expected: &str) -> bool {
    !read(expected, &Value::Null).calls.is_empty()
}

/// For a right answer that is a message's `tool_calls`.
pub fn read_expected_calls(answer: &mut Answer) -> Result<()> {
    let Some(calls) = answer.expected.as_deref().and_then(calls_in_json) else {
        refuse!("a call in its right answer lacks a name, or arguments in JSON")
    };
    answer.expected_calls = calls;
    Ok(())
}

/// Gives `answer` the content and the calls of the `record` of a chat, and reads its right answer in the same way.
pub fn take_message(answer: &mut Answer, record: &Value) {
    let (message, settings) = (&record["message"], &record["settings"]);
    let has_tools = settings["tools"].get(0).is_some();
    if let Some(expected) = answer.expected.as_mut().filter(|_| answer.expected_calls.is_empty()) {
        let reply = read(expected, &settings["tools"]);
        let calls =
            calls_in_json(expected).filter(|_| has_tools).or_else(|| Call::list(&reply.to_json()["tool_calls"]));
        answer.expected_calls = calls.unwrap_or_default();
        if !reply.content.trim().is_empty() {
            *expected = reply.content;
        }
    }
    answer.calls = Call::list(&message["tool_calls"]).unwrap_or_default();
    answer.text = message["content"].as_str().unwrap_or_default().into();
    if !answer.calls.is_empty() {
        answer.text = text::json::to_string(&answer.calls);
    }
    if !answer.expected_calls.is_empty() {
        answer.expected = Some(text::json::to_string(&answer.expected_calls));
        if !has_tools && settings["read_calls"] != true && answer.error.is_none() {
            answer.error =
                Some("its right answer is a call, and its record was made without tools or read_calls".into());
        }
    }
}
