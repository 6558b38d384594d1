//! What goes around a response's choices.

use engine::Record;
use serde_json::{Value, json};

use crate::Route;

/// The fields that a response and all its chunks share.
pub struct Envelope {
    pub(crate) id: String,
    route: Route,
    model: String,
    created: u64,
}

/// The tokens of a request.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Those of its prompts.
    pub prompt: usize,
    /// Those among them that an earlier request had computed.
    pub cached: usize,
    /// Those of its outputs.
    pub output: usize,
}

impl Usage {
    /// Counts a choice. Its prompt counts only if it `is_first` of that prompt's choices.
    pub fn add(&mut self, record: &Record, is_first: bool) {
        self.output += record.tokens.len();
        if is_first {
            self.prompt += record.prompt_tokens.len();
            self.cached += record.timings.cached_tokens;
        }
    }

    fn to_json(self) -> Value {
        json!({
            "prompt_tokens": self.prompt,
            "completion_tokens": self.output,
            "total_tokens": self.prompt + self.output,
            "prompt_tokens_details": {"cached_tokens": self.cached},
        })
    }
}

impl Envelope {
    /// `name` tells this response from all others.
    pub fn new(route: Route, name: &str, model: &str) -> Self {
        let id = format!("{}-{name}", if route == Route::Chat { "chatcmpl" } else { "cmpl" });
        let created = std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
        Self { id, route, model: model.into(), created }
    }

    /// A whole response.
    pub fn whole(&self, choices: Vec<Value>, usage: Usage) -> Value {
        self.around("chat.completion", choices, Some(usage))
    }

    /// A chunk of a stream.
    pub fn chunk(&self, choice: Value) -> Value {
        self.around("chat.completion.chunk", vec![choice], None)
    }

    /// The chunk that follows all choices.
    pub fn usage_chunk(&self, usage: Usage) -> Value {
        self.around("chat.completion.chunk", Vec::new(), Some(usage))
    }

    fn around(&self, kind_of_chat: &str, choices: Vec<Value>, usage: Option<Usage>) -> Value {
        let object = if self.route == Route::Chat { kind_of_chat } else { "text_completion" };
        let mut response = json!({"id": self.id, "object": object, "created": self.created, "model": self.model});
        response["choices"] = choices.into();
        response["usage"] = usage.map(Usage::to_json).into();
        response
    }
}
