//! A chat's reply as a response of the Responses API, or as that one's events.

use std::sync::Arc;

use engine::{Event, Finish, Record};
use serde_json::{Value, json};
use text::Tokenizer;

use crate::blocks::{Block, Blocks, Change, Kind};
use crate::logprobs;
use crate::problem::Problem;
use crate::usage::Usage;

pub(crate) struct Writer {
    /// The fields that are known before anything is generated.
    head: Value,
    name: String,
    tokenizer: Arc<Tokenizer>,
    blocks: Blocks,
    /// Those of the tokens since the last event with text.
    logprobs: Vec<Value>,
    events_sent: usize,
}

impl Writer {
    /// `head` has the model, the time and the fields of the request that a response repeats.
    pub fn new(mut head: Value, name: &str, tokenizer: Arc<Tokenizer>) -> Self {
        head["id"] = format!("resp_{name}").into();
        head["object"] = "response".into();
        head["store"] = false.into();
        Self { head, name: name.into(), tokenizer, blocks: Blocks::default(), logprobs: Vec::new(), events_sent: 0 }
    }

    pub fn whole(&mut self, record: &Record, usage: Usage) -> Value {
        self.blocks = Blocks::of(&record.message.clone().unwrap_or_default());
        self.ended(record, usage)
    }

    pub fn events(&mut self, event: &Event, usage: Usage) -> Vec<Value> {
        let mut events = Vec::new();
        if self.events_sent == 0 {
            let response = self.response("in_progress", Vec::new());
            events.extend(
                ["created", "in_progress"]
                    .map(|kind| json!({"type": format!("response.{kind}"), "response": response})),
            );
        }
        let changes = match event {
            Event::Reply(deltas) => deltas.iter().flat_map(|delta| self.blocks.add(delta)).collect(),
            Event::Done(_) => self.blocks.finish(),
            Event::Logprobs(steps) => {
                self.logprobs.extend(logprobs::entries(logprobs::of_event(steps), &self.tokenizer));
                Vec::new()
            }
            _ => Vec::new(),
        };
        for change in changes {
            events.extend(self.events_for(change));
        }
        if let Event::Done(record) = event {
            let response = self.ended(record, usage);
            events.push(json!({"type": format!("response.{}", status_of(record)), "response": response}));
        }
        events.into_iter().map(|event| self.numbered(event)).collect()
    }

    pub fn failure(&mut self, problem: &Problem) -> Value {
        let mut response = self.response("failed", Vec::new());
        let code = if problem.status >= 500 { "server_error" } else { "invalid_prompt" };
        response["error"] = json!({"code": code, "message": problem.message});
        self.numbered(json!({"type": "response.failed", "response": response}))
    }

    fn numbered(&mut self, mut event: Value) -> Value {
        event["sequence_number"] = self.events_sent.into();
        self.events_sent += 1;
        event
    }

    fn events_for(&mut self, change: Change) -> Vec<Value> {
        let (Change::Begun(index) | Change::Grown(index, _) | Change::Ended(index)) = change;
        let block = &self.blocks.list[index];
        let (stem, key) = match block.kind {
            Kind::Reasoning => ("reasoning_text", "text"),
            Kind::Content => ("output_text", "text"),
            Kind::Call { .. } => ("function_call_arguments", "arguments"),
        };
        let of_item = |kind: &str, item: Value| json!({"type": format!("response.output_item.{kind}"), "output_index": index, "item": item});
        let item_id = self.item_id(index);
        let inside = |kind: &str, key: &str, value: Value| {
            let mut event =
                json!({"type": format!("response.{kind}"), "item_id": item_id, "output_index": index, key: value});
            match &block.kind {
                Kind::Call { name, .. } if key == "arguments" => event["name"] = json!(name),
                Kind::Call { .. } => {}
                _ => event["content_index"] = 0.into(),
            }
            if kind.starts_with("output_text") {
                event["logprobs"] = json!([]);
            }
            event
        };
        match change {
            Change::Begun(_) => {
                let mut item = self.item(index, "", "in_progress");
                let part = item.get_mut("content").and_then(Value::as_array_mut).and_then(Vec::pop);
                [of_item("added", item)]
                    .into_iter()
                    .chain(part.map(|part| inside("content_part.added", "part", part)))
                    .collect()
            }
            Change::Grown(_, text) => {
                let mut event = inside(&format!("{stem}.delta"), "delta", text.into());
                if block.kind == Kind::Content {
                    event["logprobs"] = std::mem::take(&mut self.logprobs).into();
                }
                vec![event]
            }
            Change::Ended(_) => {
                let item = self.item(index, &block.text, if block.is_abandoned { "incomplete" } else { "completed" });
                let mut events = vec![inside(&format!("{stem}.done"), key, json!(block.text))];
                events.extend(item["content"].get(0).map(|part| inside("content_part.done", "part", part.clone())));
                events.push(of_item("done", item));
                events
            }
        }
    }

    fn item_id(&self, index: usize) -> String {
        let prefix = match self.blocks.list[index].kind {
            Kind::Reasoning => "rs",
            Kind::Content => "msg",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}_{}_{index}", self.name)
    }

    fn item(&self, index: usize, text: &str, status: &str) -> Value {
        let mut item = match &self.blocks.list[index].kind {
            Kind::Reasoning => {
                json!({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]})
            }
            Kind::Content => {
                let part = json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []});
                json!({"type": "message", "role": "assistant", "content": [part]})
            }
            Kind::Call { id, name } => json!({"type": "function_call", "call_id": id, "name": name, "arguments": text}),
        };
        item["id"] = self.item_id(index).into();
        item["status"] = status.into();
        item
    }

    fn response(&self, status: &str, output: Vec<Value>) -> Value {
        let mut response = self.head.clone();
        response["status"] = status.into();
        response["output"] = output.into();
        for key in ["error", "incomplete_details", "usage"] {
            response[key] = Value::Null;
        }
        response
    }

    fn ended(&self, record: &Record, Usage { prompt, cached, output, reasoning }: Usage) -> Value {
        let kept = self.blocks.list.iter().enumerate().filter(|(_, block)| !block.is_abandoned);
        let mut items: Vec<_> = kept.map(|(index, Block { text, .. })| self.item(index, text, "completed")).collect();
        if let Some(message) = items.iter_mut().find(|item| item["type"] == "message") {
            let steps = logprobs::of_record(record, 0).into_iter().flatten();
            message["content"][0]["logprobs"] = logprobs::entries(steps, &self.tokenizer).into();
        }
        let status = status_of(record);
        if let Some(last) = items.last_mut().filter(|last| last["type"] != "function_call") {
            last["status"] = status.into();
        }
        let mut response = self.response(status, items);
        if status == "incomplete" {
            response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        response["usage"] = json!({
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": reasoning},
            "total_tokens": prompt + output,
        });
        response
    }
}

fn status_of(record: &Record) -> &'static str {
    if matches!(record.finish_reason, Finish::Length | Finish::Context) { "incomplete" } else { "completed" }
}
