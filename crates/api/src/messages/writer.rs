//! A chat's reply as a message of the Messages API, or as that one's events.

use engine::{Delta, Event, Finish, Record};
use serde_json::{Value, json};

use crate::blocks::{Blocks, Change, Kind};
use crate::usage::Usage;

pub(crate) struct Writer {
    /// The message before anything is generated.
    head: Value,
    blocks: Blocks,
    has_begun: bool,
    eager_tools: Vec<String>,
    /// The current call of any other tool. Clients make an input of half its JSON, and would run a malformed call.
    held: Vec<Delta>,
}

impl Writer {
    pub fn new(name: &str, model: &str, prompt_tokens: usize, eager_tools: Vec<String>) -> Self {
        let head = json!({
            "id": format!("msg_{name}"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": null,
            "stop_sequence": null,
            "usage": {"input_tokens": prompt_tokens, "output_tokens": 0},
        });
        Self { head, blocks: Blocks::default(), has_begun: false, eager_tools, held: Vec::new() }
    }

    pub fn whole(&self, record: &Record, usage: Usage) -> Value {
        let blocks = Blocks::of(&record.message.clone().unwrap_or_default());
        let mut message = self.head.clone();
        message["content"] = blocks.list.iter().map(|one| block(&one.kind, &one.text)).collect();
        message["stop_reason"] = stop_reason(record).into();
        message["stop_sequence"] = json!(record.stop_string);
        message["usage"]["output_tokens"] = usage.output.into();
        message
    }

    pub fn events(&mut self, event: &Event, usage: Usage) -> Vec<Value> {
        let mut events = Vec::new();
        if !std::mem::replace(&mut self.has_begun, true) {
            events.push(json!({"type": "message_start", "message": self.head}));
        }
        let changes = match event {
            Event::Reply(deltas) => deltas.iter().flat_map(|delta| self.add(delta)).collect(),
            Event::Done(_) => self.blocks.finish(),
            _ => Vec::new(),
        };
        events.extend(changes.into_iter().map(|change| self.event_for(change)));
        if let Event::Done(record) = event {
            let delta = json!({"stop_reason": stop_reason(record), "stop_sequence": record.stop_string});
            let usage = json!({"input_tokens": usage.prompt, "output_tokens": usage.output});
            events.push(json!({"type": "message_delta", "delta": delta, "usage": usage}));
            events.push(json!({"type": "message_stop"}));
        }
        events
    }

    fn add(&mut self, delta: &Delta) -> Vec<Change> {
        let begins_holding = matches!(delta, Delta::Call { name, .. } if !self.eager_tools.contains(name));
        if self.held.is_empty() && !begins_holding {
            return self.blocks.add(delta);
        }
        self.held.push(delta.clone());
        let Delta::CallEnd { is_valid } = *delta else { return Vec::new() };
        std::mem::take(&mut self.held).iter().filter(|_| is_valid).flat_map(|held| self.blocks.add(held)).collect()
    }

    fn event_for(&self, change: Change) -> Value {
        match change {
            Change::Begun(index) => {
                json!({"type": "content_block_start", "index": index, "content_block": block(&self.blocks.list[index].kind, "")})
            }
            Change::Grown(index, text) => {
                let delta = match self.blocks.list[index].kind {
                    Kind::Reasoning => json!({"type": "thinking_delta", "thinking": text}),
                    Kind::Content => json!({"type": "text_delta", "text": text}),
                    Kind::Call { .. } => json!({"type": "input_json_delta", "partial_json": text}),
                };
                json!({"type": "content_block_delta", "index": index, "delta": delta})
            }
            Change::Ended(index) => json!({"type": "content_block_stop", "index": index}),
        }
    }
}

fn block(kind: &Kind, text: &str) -> Value {
    match kind {
        // Clients need a signature, and only send it back.
        Kind::Reasoning => json!({"type": "thinking", "thinking": text, "signature": ""}),
        Kind::Content => json!({"type": "text", "text": text}),
        Kind::Call { id, name } => {
            let input = text::json::parse(text.as_bytes()).unwrap_or_else(|_| json!({}));
            json!({"type": "tool_use", "id": id, "name": name, "input": input})
        }
    }
}

fn stop_reason(record: &Record) -> &'static str {
    match record.finish_reason {
        Finish::Length => "max_tokens",
        Finish::Context => "model_context_window_exceeded",
        _ if record.message.as_ref().is_some_and(|reply| !reply.calls.is_empty()) => "tool_use",
        _ if record.stop_string.is_some() => "stop_sequence",
        _ => "end_turn",
    }
}
