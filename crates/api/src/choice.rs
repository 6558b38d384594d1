//! One row's part of a response of chat completions or plain completions.

use std::sync::Arc;

use engine::{Delta, Event, Finish, Prepared, Prompt, Record, Token};
use serde_json::{Value, json};
use text::Tokenizer;

use crate::call::Call;
use crate::logprobs::{self, Unsent};
use crate::route::Route;

/// Makes an entry of a response's `choices`, or those of its chunks.
pub(crate) struct Choice {
    index: usize,
    tokenizer: Arc<Tokenizer>,
    is_chat: bool,
    /// The prompt, if it is to be echoed and has not been.
    echo: Option<String>,
    is_echoed: bool,
    logprobs: Unsent,
    /// How many tokens' log-probabilities events have brought.
    steps_seen: usize,
    calls_begun: usize,
    has_begun: bool,
}

fn spell(tokens: &[Token], tokenizer: &Tokenizer) -> String {
    String::from_utf8_lossy(&tokens.iter().flat_map(|&token| tokenizer.bytes(token)).collect::<Vec<_>>()).into()
}

impl Choice {
    pub fn new(call: &Call, index: usize, row: &Prepared) -> Self {
        let tokenizer = row.tokenizer().clone();
        let echo = call.echo.then(|| match call.prompts.get(index / call.n) {
            Some(Prompt::Text(text)) => text.clone(),
            _ => spell(&row.record().prompt_tokens, &tokenizer),
        });
        Self {
            index,
            tokenizer,
            is_chat: call.route == Route::Chat,
            echo,
            is_echoed: call.echo,
            logprobs: Unsent::default(),
            steps_seen: 0,
            calls_begun: 0,
            has_begun: false,
        }
    }

    /// For the chunks that `event` gives. Log-probabilities wait for the next text.
    pub fn chunks(&mut self, event: &Event) -> Vec<Value> {
        // OpenAI's stream helper counts the log-probabilities of a choice's first chunk twice, so that one has none.
        let mut chunks = Vec::from_iter((self.is_chat && !self.has_begun).then(|| self.empty_chunk()));
        chunks.extend(self.chunks_after_first(event));
        chunks
    }

    fn chunks_after_first(&mut self, event: &Event) -> Vec<Value> {
        match event {
            Event::Text(text) if !self.is_chat => vec![self.text_chunk(text)],
            Event::Reply(deltas) if self.is_chat => deltas.iter().filter_map(|delta| self.delta_chunk(delta)).collect(),
            // Those of an echoed prompt come first, and only the record has them.
            Event::Logprobs(steps) if !self.is_echoed => {
                self.logprobs.add(logprobs::of_event(steps), &self.tokenizer, self.is_chat);
                self.steps_seen += steps.len();
                Vec::new()
            }
            Event::Done(record) => {
                self.add_logprobs_of(record);
                let has_more = !self.has_begun || !self.logprobs.is_empty();
                let mut chunks = Vec::from_iter(has_more.then(|| self.empty_chunk()));
                end(chunks.push_mut(self.empty_chunk()), record);
                chunks
            }
            _ => Vec::new(),
        }
    }

    /// For a response that is not streamed.
    pub fn whole(&mut self, record: &Record) -> Value {
        self.add_logprobs_of(record);
        let mut entry = match record.message.as_ref().filter(|_| self.is_chat) {
            Some(reply) => {
                let mut message = reply.to_json();
                message
                    .as_object_mut()
                    .into_iter()
                    .for_each(|fields| fields.retain(|key, value| key == "content" || !value.is_null()));
                message["refusal"] = Value::Null;
                self.entry("message", message)
            }
            None => self.text_chunk(&record.text),
        };
        if record.logprobs.is_some() && entry["logprobs"].is_null() {
            entry["logprobs"] = self.logprobs.take(self.is_chat);
        }
        end(&mut entry, record);
        entry
    }

    fn add_logprobs_of(&mut self, record: &Record) {
        if let Some(of_output) = logprobs::of_record(record, self.steps_seen) {
            let of_prompt = logprobs::of_prompt(record).filter(|_| self.is_echoed);
            self.logprobs.add(of_prompt.chain(of_output), &self.tokenizer, self.is_chat);
        }
    }

    fn empty_chunk(&mut self) -> Value {
        match (self.is_chat, self.has_begun) {
            (true, false) => self.entry("delta", json!({"role": "assistant", "content": ""})),
            (true, true) => self.entry("delta", json!({})),
            (false, _) => self.text_chunk(""),
        }
    }

    fn text_chunk(&mut self, text: &str) -> Value {
        let text = self.echo.take().unwrap_or_default() + text;
        self.entry("text", text.into())
    }

    fn delta_chunk(&mut self, delta: &Delta) -> Option<Value> {
        let delta = match delta {
            Delta::Reasoning(text) => json!({"reasoning_content": text}),
            Delta::Content(text) => json!({"content": text}),
            Delta::Call { id, name } => {
                self.calls_begun += 1;
                let function = json!({"name": name, "arguments": ""});
                json!({"tool_calls": [{"index": self.calls_begun - 1, "id": id, "type": "function", "function": function}]})
            }
            Delta::Arguments(text) => {
                json!({"tool_calls": [{"index": self.calls_begun - 1, "function": {"arguments": text}}]})
            }
            _ => return None,
        };
        Some(self.entry("delta", delta))
    }

    fn entry(&mut self, key: &str, value: Value) -> Value {
        self.has_begun = true;
        let mut entry = json!({"index": self.index, key: value, "logprobs": null, "finish_reason": null});
        if !self.logprobs.is_empty() {
            entry["logprobs"] = self.logprobs.take(self.is_chat);
        }
        entry
    }
}

/// Says in `entry` why the choice has ended.
fn end(entry: &mut Value, record: &Record) {
    let has_calls = entry.get("text").is_none() && record.message.as_ref().is_some_and(|reply| !reply.calls.is_empty());
    entry["finish_reason"] = match record.finish_reason {
        Finish::Length | Finish::Context => "length",
        _ if has_calls => "tool_calls",
        _ => "stop",
    }
    .into();
    add_own_fields(entry, record);
}

/// What a record has that OpenAI's API has no place for.
fn add_own_fields(entry: &mut Value, record: &Record) {
    entry["token_ids"] = json!(record.tokens);
    entry["seed"] = json!(record.seed);
    if record.continuations.is_some() || record.prompt_logprobs.is_some() || record.score.is_some() {
        // Through text, so that the numbers have the digits that a record's line gives them.
        let fields = (&record.continuations, &record.prompt_logprobs, record.score, &record.alternatives);
        let values: Vec<Value> = serde_json::from_str(&text::json::to_string(&fields)).unwrap_or_default();
        for (name, value) in ["continuations", "prompt_logprobs", "score", "alternatives"].into_iter().zip(values) {
            entry[name] = value;
        }
    }
}
