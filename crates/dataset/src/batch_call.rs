//! The lines of OpenAI's Batch files, in and out.

use std::sync::Arc;

use engine::{PartialSettings, Record};
use openai::{Choice, Envelope, Route, Usage};
use serde_json::{Map, Value, json};
use text::Tokenizer;

use crate::Error;
use crate::error::refusal;

/// A request in a Batch file.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) custom_id: Value,
    /// `None` until its body has been found valid.
    request: Option<openai::Call>,
}

impl Call {
    /// `None` if these are the keys of an ordinary row.
    pub(crate) fn of(keys: &Map<String, Value>) -> Option<Self> {
        let has_request = keys.get("body")?.is_object() && keys.get("url")?.is_string();
        let has_prompt = keys.contains_key("prompt") || keys.contains_key("messages");
        Some(Self { custom_id: keys.get("custom_id").filter(|_| has_request && !has_prompt)?.clone(), request: None })
    }

    /// The keys of the row that this call's `line` asks for.
    pub(crate) fn row(&mut self, mut line: Map<String, Value>) -> Result<Map<String, Value>, Error> {
        let route = match line["url"].as_str() {
            Some("/v1/chat/completions") => Route::Chat,
            Some("/v1/completions") => Route::Text,
            _ => {
                return refusal(format!("its url is {}, and not /v1/chat/completions or /v1/completions", line["url"]));
            }
        };
        let Some(Value::Object(body)) = line.shift_remove("body") else { unreachable!("a call has a body") };
        let (request, keys) = openai::Call::parse(route, body)?;
        if request.n > 1 {
            return refusal(format!("n = {} is not supported in a batch; give each choice a line", request.n));
        }
        if request.stream {
            return refusal("a line of a batch cannot be streamed");
        }
        self.request = Some(request);
        Ok(keys)
    }

    /// Completes the settings of its row, which runs with `tokenizer`.
    pub fn adjust(&self, settings: &mut PartialSettings, tokenizer: &Tokenizer) {
        if let Some(request) = &self.request {
            request.adjust(settings, tokenizer);
        }
    }

    /// The line of the output for this call, which holds the whole of `record` too. A row that ran has a `tokenizer`.
    pub fn output(&self, record: &Record, tokenizer: Option<Arc<Tokenizer>>) -> Value {
        let name = self.custom_id.as_str().map_or_else(|| self.custom_id.to_string(), String::from);
        let mut response = Value::Null;
        if let (Some(request), Some(tokenizer), None) = (&self.request, tokenizer, &record.error) {
            let model = request.model.as_deref().or(record.settings["model"].as_str()).unwrap_or_default();
            let envelope = Envelope::new(request.route, &name, model);
            let choice = Choice::new(request, &envelope, 0, record, None, tokenizer).whole(record);
            let mut usage = Usage::default();
            usage.add(record, true);
            response = json!({"status_code": 200, "request_id": format!("req_{name}"), "body": envelope.whole(vec![choice], usage)});
        }
        json!({
            "id": format!("batch_req_{name}"),
            "custom_id": self.custom_id,
            "response": response,
            "error": record.error.as_ref().map(|message| json!({"code": "invalid_request", "message": message})),
            "record": record.to_json(),
        })
    }
}
