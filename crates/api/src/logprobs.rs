//! Log-probabilities in OpenAI's two forms.

use engine::{Candidate, Record, Token};
use serde_json::{Map, Value, json};
use text::Tokenizer;

pub(crate) struct Step<'a> {
    token: Token,
    /// A prompt's first token has none.
    logprob: Option<f32>,
    candidates: &'a [Candidate],
}

fn steps<'a>(
    tokens: &'a [Token],
    logprobs: impl Iterator<Item = Option<f32>>,
    candidates: &'a Option<Vec<Vec<Candidate>>>,
) -> impl Iterator<Item = Step<'a>> {
    tokens.iter().zip(logprobs).enumerate().map(|(index, (&token, logprob))| Step {
        token,
        logprob,
        candidates: candidates.as_ref().map_or(&[], |steps| &steps[index]),
    })
}

/// Those of its output after the first `skipped`.
pub(crate) fn of_record(record: &Record, skipped: usize) -> Option<impl Iterator<Item = Step<'_>>> {
    Some(steps(&record.tokens, record.logprobs.as_ref()?.iter().copied().map(Some), &record.top_logprobs).skip(skipped))
}

pub(crate) fn of_prompt(record: &Record) -> impl Iterator<Item = Step<'_>> {
    steps(&record.prompt_tokens, record.prompt_logprobs.iter().flatten().copied(), &record.prompt_top_logprobs)
}

pub(crate) fn of_event(steps: &[engine::Step]) -> impl Iterator<Item = Step<'_>> {
    steps.iter().map(|step| Step { token: step.token, logprob: Some(step.logprob), candidates: &step.candidates })
}

/// With the digits that a record has for it.
fn number(value: impl Into<Option<f32>>) -> Value {
    value.into().and_then(|value| value.to_string().parse::<f64>().ok()).into()
}

/// As a chat lists them.
pub(crate) fn entries<'a>(steps: impl Iterator<Item = Step<'a>>, tokenizer: &Tokenizer) -> Vec<Value> {
    let describe = |token: Token, logprob: Value| {
        let bytes = tokenizer.bytes(token);
        json!({"token": String::from_utf8_lossy(&bytes), "logprob": logprob, "bytes": bytes, "id": token})
    };
    let entry = |step: Step| {
        let mut entry = describe(step.token, number(step.logprob));
        entry["top_logprobs"] = step.candidates.iter().map(|top| describe(top.token, number(top.logprob))).collect();
        entry
    };
    steps.map(entry).collect()
}

/// Those of one choice that have not been given out.
#[derive(Default)]
pub(crate) struct Unsent {
    entries: Vec<Value>,
    /// The lists of a plain completion, and how many characters all its tokens so far have.
    texts: Vec<String>,
    logprobs: Vec<Value>,
    tops: Vec<Option<Map<String, Value>>>,
    offsets: Vec<usize>,
    offset: usize,
}

impl Unsent {
    pub fn add<'a>(&mut self, steps: impl Iterator<Item = Step<'a>>, tokenizer: &Tokenizer, is_chat: bool) {
        if is_chat {
            return self.entries.extend(entries(steps, tokenizer));
        }
        for step in steps {
            let text = String::from_utf8_lossy(&tokenizer.bytes(step.token)).into_owned();
            // Of tokens that are spelled alike, the likeliest stays. The token itself is always listed.
            let mut top = Map::new();
            for candidate in step.candidates {
                top.entry(&candidate.text).or_insert(number(candidate.logprob));
            }
            top.entry(&text).or_insert(number(step.logprob));
            self.tops.push(step.logprob.map(|_| top));
            self.logprobs.push(number(step.logprob));
            self.offsets.push(self.offset);
            self.offset += text.chars().count();
            self.texts.push(text);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.texts.is_empty()
    }

    /// A choice's `logprobs`.
    pub fn take(&mut self, is_chat: bool) -> Value {
        let Self { entries, texts, logprobs, tops, offsets, .. } =
            std::mem::replace(self, Self { offset: self.offset, ..Self::default() });
        if is_chat {
            return Map::from_iter([("content".into(), entries.into()), ("refusal".into(), Value::Null)]).into();
        }
        json!({"tokens": texts, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets})
    }
}
