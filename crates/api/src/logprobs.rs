//! A record's log-probabilities in OpenAI's two forms.

use engine::{Candidate, Record, Token};
use serde_json::{Map, Value, json};
use text::Tokenizer;

struct Step<'a> {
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

fn output_steps(record: &Record) -> Option<impl Iterator<Item = Step<'_>>> {
    Some(steps(&record.tokens, record.logprobs.as_ref()?.iter().copied().map(Some), &record.top_logprobs))
}

/// With the digits that a record has for it.
fn number(value: impl Into<Option<f32>>) -> Value {
    value.into().and_then(|value| value.to_string().parse::<f64>().ok()).into()
}

pub(crate) fn of_chat(record: &Record, tokenizer: &Tokenizer) -> Option<Value> {
    let describe = |token: Token, logprob: Value| {
        let bytes = tokenizer.bytes(token);
        json!({"token": String::from_utf8_lossy(&bytes), "logprob": logprob, "bytes": bytes, "id": token})
    };
    let mut content = Vec::new();
    for step in output_steps(record)? {
        let mut entry = describe(step.token, number(step.logprob));
        entry["top_logprobs"] = step.candidates.iter().map(|top| describe(top.token, number(top.logprob))).collect();
        content.push(entry);
    }
    Some(json!({"content": content, "refusal": null}))
}

/// With `echo`, the prompt's come first.
pub(crate) fn of_text(record: &Record, tokenizer: &Tokenizer, echo: bool) -> Option<Value> {
    let prompt_logprobs = record.prompt_logprobs.iter().flatten().copied().filter(|_| echo);
    let of_prompt = steps(&record.prompt_tokens, prompt_logprobs, &record.prompt_top_logprobs);
    let mut texts = Vec::new();
    let mut logprobs = Vec::new();
    let mut tops = Vec::new();
    let mut offsets = Vec::new();
    let mut offset = 0;
    for step in of_prompt.chain(output_steps(record)?) {
        let text = String::from_utf8_lossy(&tokenizer.bytes(step.token)).into_owned();
        // Of tokens that are spelled alike, the likeliest stays. The token itself is always listed.
        let mut top = Map::new();
        for candidate in step.candidates {
            top.entry(&candidate.text).or_insert(number(candidate.logprob));
        }
        top.entry(&text).or_insert(number(step.logprob));
        tops.push(step.logprob.map(|_| top));
        logprobs.push(number(step.logprob));
        offsets.push(offset);
        offset += text.chars().count();
        texts.push(text);
    }
    Some(json!({"tokens": texts, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets}))
}
