//! The answer to a request, whole or in chunks.

use engine::{Event, Prepared, Record};
use serde_json::{Value, json};

use crate::call::Call;
use crate::choice::Choice;
use crate::problem::Problem;
use crate::route::Route;
use crate::usage::Usage;
use crate::{messages, responses};

/// The answer to a request.
pub struct Response {
    call: Call,
    name: String,
    model: String,
    created: u64,
    /// One for each choice.
    writers: Vec<Writer>,
    ended_choices: usize,
    usage: Usage,
}

enum Writer {
    Choice(Choice),
    Responses(responses::writer::Writer),
    Messages(messages::writer::Writer),
}

/// A server-sent event.
#[derive(Debug)]
#[non_exhaustive]
pub struct Chunk {
    /// Its `event`, in the APIs that name them.
    pub name: Option<String>,
    /// Its `data`.
    pub data: String,
}

impl Chunk {
    fn of(data: &Value) -> Self {
        Self { name: data["type"].as_str().map(String::from), data: data.to_string() }
    }
}

impl Response {
    /// `name` tells this response from all others. `model` is for a request that names none.
    pub fn new(call: Call, name: &str, model: &str) -> Self {
        Self {
            name: name.into(),
            model: call.model.as_deref().unwrap_or(model).into(),
            created: std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
            call,
            writers: Vec::new(),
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
        self.writers.push(match self.call.route {
            Route::Chat | Route::Text => Writer::Choice(Choice::new(&self.call, self.writers.len(), row)),
            Route::Responses => {
                let mut head = self.call.echoed.take();
                head["model"] = json!(self.model);
                head["created_at"] = self.created.into();
                Writer::Responses(responses::writer::Writer::new(head, &self.name, row.tokenizer().clone()))
            }
            Route::Messages => Writer::Messages(messages::writer::Writer::new(
                &self.name,
                &self.model,
                row.record().prompt_tokens.len(),
                self.call.eager_tools.clone(),
            )),
        });
    }

    /// Notes that choice `index` has ended with `record`, and gives the usage so far.
    pub fn end_choice(&mut self, index: usize, record: &Record) -> Usage {
        self.ended_choices += 1;
        self.usage.output += record.tokens.len();
        self.usage.reasoning += record.message.as_ref().map_or(0, |reply| reply.reasoning_tokens);
        if index.is_multiple_of(self.call.n) {
            self.usage.prompt += record.prompt_tokens.len();
            self.usage.cached += record.timings.cached_tokens;
        }
        self.usage
    }

    /// Whether every choice has ended.
    pub fn is_complete(&self) -> bool {
        self.ended_choices == self.writers.len()
    }

    /// All of it, from the record of each choice in order.
    pub fn whole<'a>(mut self, records: impl IntoIterator<Item = &'a Record>) -> Value {
        let mut choices = Vec::new();
        for (writer, record) in self.writers.iter_mut().zip(records) {
            match writer {
                Writer::Choice(choice) => choices.push(choice.whole(record)),
                Writer::Responses(only) => return only.whole(record, self.usage),
                Writer::Messages(only) => return only.whole(record, self.usage),
            }
        }
        self.around("chat.completion", choices, Some(self.usage))
    }

    /// The chunks of a stream for an event of choice `index`.
    pub fn chunks(&mut self, index: usize, event: &Event) -> Vec<Chunk> {
        let entries = match &mut self.writers[index] {
            Writer::Choice(choice) => choice.chunks(event),
            Writer::Responses(only) => return only.events(event, self.usage).iter().map(Chunk::of).collect(),
            Writer::Messages(only) => return only.events(event, self.usage).iter().map(Chunk::of).collect(),
        };
        let chunk = |choices, usage| Chunk::of(&self.around("chat.completion.chunk", choices, usage));
        let mut chunks: Vec<_> = entries.into_iter().map(|entry| chunk(vec![entry], None)).collect();
        if self.is_complete() {
            chunks.extend(self.call.streams_usage.then(|| chunk(Vec::new(), Some(self.usage))));
            chunks.push(Chunk { name: None, data: "[DONE]".into() });
        }
        chunks
    }

    /// The last chunk of a stream that has failed.
    pub fn failure(&mut self, problem: &Problem) -> Chunk {
        match self.writers.first_mut() {
            Some(Writer::Responses(only)) => Chunk::of(&only.failure(problem)),
            _ => Chunk::of(&problem.to_json(self.call.route)),
        }
    }

    fn around(&self, kind_of_chat: &str, choices: Vec<Value>, usage: Option<Usage>) -> Value {
        let (prefix, object) =
            if self.call.route == Route::Chat { ("chatcmpl", kind_of_chat) } else { ("cmpl", "text_completion") };
        let id = format!("{prefix}-{}", self.name);
        let mut response = json!({"id": id, "object": object, "created": self.created, "model": self.model});
        response["choices"] = choices.into();
        response["usage"] = usage.map_or(Value::Null, |Usage { prompt, cached, output, .. }| {
            json!({
                "prompt_tokens": prompt,
                "completion_tokens": output,
                "total_tokens": prompt + output,
                "prompt_tokens_details": {"cached_tokens": cached},
            })
        });
        if let Some(usage) = usage.filter(|_| self.call.route == Route::Chat) {
            response["usage"]["completion_tokens_details"] = json!({"reasoning_tokens": usage.reasoning});
        }
        response
    }
}
