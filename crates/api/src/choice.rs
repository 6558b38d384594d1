//! One row's part of a response.

use std::sync::Arc;

use engine::{Finish, Prepared, Prompt, Record, Setting, Token};
use serde_json::{Value, json};
use text::Tokenizer;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::reply::{Parts, Reply};
use crate::{Call, Route, logprobs};

/// The marker that begins thinking is among this many of a prompt's last tokens.
const PROMPT_END_TOKENS: usize = 12;

/// Makes an entry of a response's `choices`, or those of its chunks.
pub(crate) struct Choice {
    index: usize,
    /// What the ids of its calls are made from.
    name: String,
    tokenizer: Arc<Tokenizer>,
    /// `None` for a plain completion.
    reply: Option<Reply>,
    /// The prompt, if it is to be echoed and has not been.
    echo: Option<String>,
    is_echoed: bool,
    /// The texts of the end tokens, if special tokens are shown so that markers are.
    end_texts: Vec<String>,
    has_begun: bool,
}

fn spell(tokens: &[Token], tokenizer: &Tokenizer) -> String {
    String::from_utf8_lossy(&tokens.iter().flat_map(|&token| tokenizer.bytes(token)).collect::<Vec<_>>()).into()
}

impl Choice {
    /// `name` is that of the response.
    pub fn new(call: &Call, name: &str, index: usize, row: &Prepared) -> Self {
        let record = row.record();
        let tokenizer = row.tokenizer().clone();
        let tokens = &record.prompt_tokens;
        let mut reply = None;
        let mut end_texts = Vec::new();
        if call.route == Route::Chat {
            let is_free = Setting::CONSTRAINTS.iter().all(|constraint| record.settings[constraint.name()].is_null());
            let prompt_end =
                is_free.then(|| spell(&tokens[tokens.len().saturating_sub(PROMPT_END_TOKENS)..], &tokenizer));
            reply = Some(Reply::new(prompt_end.as_deref(), call.tools.clone()));
            let end_tokens = record.settings["eos_token"].as_array().filter(|_| record.settings["special"] == true);
            let end_tokens = end_tokens.into_iter().flatten().filter_map(Value::as_u64);
            end_texts.extend(end_tokens.map(|token| spell(&[token as Token], &tokenizer)));
        }
        let echo = call.echo.then(|| match call.prompts.get(index / call.n) {
            Some(Prompt::Text(text)) => text.clone(),
            _ => spell(tokens, &tokenizer),
        });
        Self { index, name: name.into(), tokenizer, reply, echo, is_echoed: call.echo, end_texts, has_begun: false }
    }

    /// For a chunk with more of the row's text, unless none of it can be given yet.
    pub fn chunk(&mut self, text: &str) -> Option<Value> {
        let parts = self.sort(text, false);
        if parts == Parts::default() {
            return None;
        }
        Some(self.entry("delta", parts))
    }

    /// For the chunks that end it: what was held back with all the log-probabilities, and then why it ended.
    pub fn last_chunks(&mut self, record: &Record) -> Vec<Value> {
        let parts = self.sort("", true);
        let reason = finish_reason(record, &parts);
        let logprobs = self.logprobs(record);
        let mut chunks = Vec::new();
        if parts != Parts::default() || logprobs.is_some() || !self.has_begun {
            chunks.push_mut(self.entry("delta", parts))["logprobs"] = logprobs.into();
        }
        let last = chunks.push_mut(self.entry("delta", Parts::default()));
        last["finish_reason"] = reason.into();
        add_own_fields(last, record);
        chunks
    }

    /// For a response that is not streamed.
    pub fn whole(&mut self, record: &Record) -> Value {
        let parts = self.sort(&record.text, true);
        let reason = finish_reason(record, &parts);
        let is_only_calls = !parts.calls.is_empty() && parts.answer.is_empty();
        let mut entry = self.entry("message", parts);
        if let Some(message) = entry.get_mut("message") {
            message["refusal"] = Value::Null;
            if is_only_calls {
                message["content"] = Value::Null;
            }
        }
        entry["logprobs"] = self.logprobs(record).into();
        entry["finish_reason"] = reason.into();
        add_own_fields(&mut entry, record);
        entry
    }

    fn sort(&mut self, text: &str, is_last: bool) -> Parts {
        let text = self.end_texts.iter().find_map(|end| text.strip_suffix(end)).unwrap_or(text);
        match &mut self.reply {
            Some(reply) => reply.push(text, is_last),
            None => Parts { answer: self.echo.take().unwrap_or_default() + text, ..Parts::default() },
        }
    }

    fn logprobs(&self, record: &Record) -> Option<Value> {
        match self.reply {
            Some(_) => logprobs::of_chat(record, &self.tokenizer),
            None => logprobs::of_text(record, &self.tokenizer, self.is_echoed),
        }
    }

    /// `key` is where a chat has its parts.
    fn entry(&mut self, key: &str, parts: Parts) -> Value {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if self.reply.is_none() {
            return json!({"index": self.index, "text": parts.answer, "logprobs": null, "finish_reason": null});
        }
        let mut message = if is_first { json!({"role": "assistant"}) } else { json!({}) };
        if is_first || !parts.answer.is_empty() {
            message["content"] = parts.answer.into();
        }
        if !parts.thinking.is_empty() {
            message["reasoning_content"] = parts.thinking.into();
        }
        let mut calls = Vec::new();
        for (number, call) in parts.calls.into_iter().enumerate() {
            // Mistral's templates take only ids of nine letters or digits.
            let id = xxh3_64_with_seed(self.name.as_bytes(), (self.index << 16 | number) as u64) >> 28;
            let function = json!({"name": call.name, "arguments": Value::from(call.arguments).to_string()});
            let call = calls.push_mut(json!({"id": format!("{id:09x}"), "type": "function", "function": function}));
            if key == "delta" {
                call["index"] = number.into();
            }
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        json!({"index": self.index, key: message, "logprobs": null, "finish_reason": null})
    }
}

fn finish_reason(record: &Record, parts: &Parts) -> &'static str {
    match record.finish_reason {
        Finish::Length | Finish::Context => "length",
        _ if !parts.calls.is_empty() => "tool_calls",
        _ => "stop",
    }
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
