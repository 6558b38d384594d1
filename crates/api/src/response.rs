//! The answer to a request, whole or in chunks.

use engine::{Event, Prepared, Record};
use serde_json::{Value, json};

use crate::choice::Choice;
use crate::{Call, Route};

/// The answer to a request.
pub struct Response {
    call: Call,
    id: String,
    model: String,
    created: u64,
    choices: Vec<Choice>,
    ended_choices: usize,
    usage: Usage,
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

impl Response {
    /// `name` tells this response from all others. `model` is for a request that names none.
    pub fn new(call: Call, name: &str, model: &str) -> Self {
        Self {
            id: format!("{}-{name}", if call.route == Route::Chat { "chatcmpl" } else { "cmpl" }),
            model: call.model.as_deref().unwrap_or(model).into(),
            created: std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
            call,
            choices: Vec::new(),
            ended_choices: 0,
            usage: Usage::default(),
        }
    }

    /// What it answers.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Adds the choice that `row` will give. The `n` choices of one prompt follow each other.
    pub fn add_choice(&mut self, row: &Prepared) {
        self.choices.push(Choice::new(&self.call, &self.id, self.choices.len(), row));
    }

    /// Notes that choice `index` has ended with `record`, and gives the usage so far.
    pub fn end_choice(&mut self, index: usize, record: &Record) -> Usage {
        self.ended_choices += 1;
        self.usage.output += record.tokens.len();
        if index.is_multiple_of(self.call.n) {
            self.usage.prompt += record.prompt_tokens.len();
            self.usage.cached += record.timings.cached_tokens;
        }
        self.usage
    }

    /// Whether every choice has ended.
    pub fn is_complete(&self) -> bool {
        self.ended_choices == self.choices.len()
    }

    /// All of it, from the record of each choice in order.
    pub fn whole<'a>(mut self, records: impl IntoIterator<Item = &'a Record>) -> Value {
        let choices = self.choices.iter_mut().zip(records).map(|(choice, record)| choice.whole(record)).collect();
        self.around("chat.completion", choices, Some(self.usage))
    }

    /// The chunks of a stream for an event of choice `index`.
    pub fn chunks(&mut self, index: usize, event: &Event) -> Vec<Value> {
        let entries = match event {
            Event::Text(text) => Vec::from_iter(self.choices[index].chunk(text)),
            Event::Done(record) => self.choices[index].last_chunks(record),
            _ => Vec::new(),
        };
        let chunk = |choices, usage| self.around("chat.completion.chunk", choices, usage);
        let last = (self.is_complete() && self.call.streams_usage).then(|| chunk(Vec::new(), Some(self.usage)));
        entries.into_iter().map(|entry| chunk(vec![entry], None)).chain(last).collect()
    }

    fn around(&self, kind_of_chat: &str, choices: Vec<Value>, usage: Option<Usage>) -> Value {
        let object = if self.call.route == Route::Chat { kind_of_chat } else { "text_completion" };
        let mut response = json!({"id": self.id, "object": object, "created": self.created, "model": self.model});
        response["choices"] = choices.into();
        response["usage"] = usage.map_or(Value::Null, |Usage { prompt, cached, output }| {
            json!({
                "prompt_tokens": prompt,
                "completion_tokens": output,
                "total_tokens": prompt + output,
                "prompt_tokens_details": {"cached_tokens": cached},
            })
        });
        response
    }
}
