//! What became of one row, whether it was run or found in records.

use dataset::Entry;
use engine::{Error, Message, Prompt};
use eval::{Answer, Loss, comparable};
use serde_json::Value;

use super::replies;
use crate::errors::Result;

/// What is given each row's outcome, in order.
pub type Take<'a> = &'a mut dyn FnMut(&Entry, Outcome) -> Result<()>;

pub struct Outcome {
    pub answer: Answer,
    /// Its record, or null if it has none.
    pub record: Value,
}

impl Outcome {
    pub fn failed(mut answer: Answer, error: String) -> Self {
        answer.error = Some(error);
        Self { answer, record: Value::Null }
    }

    /// Fills `answer` in from its `record`. `scored` is the record that has the right answer as a continuation.
    pub fn new(mut answer: Answer, record: Value, scored: Option<&Value>) -> Self {
        let scored = scored.unwrap_or(&record);
        let count = |tokens: &Value| tokens.as_array().map_or(0, Vec::len);
        answer.text = record["text"].as_str().unwrap_or_default().into();
        answer.error = record["error"].as_str().or(scored["error"].as_str()).map(String::from);
        answer.is_cut_off = matches!(record["finish_reason"].as_str(), Some("length" | "context"));
        answer.tokens = count(&record["prompt_tokens"]) + count(&record["tokens"]);
        let expected = answer.expected.as_deref().map(comparable);
        let is_right = |continuation: &&Value| continuation["text"].as_str().map(comparable) == expected;
        if let Some(right) = scored["continuations"].as_array().into_iter().flatten().find(is_right)
            && let (Some(logprob), None) = (right["logprob"].as_f64(), &answer.error)
        {
            answer.loss = Some(Loss { total: -logprob as f32, tokens: count(&right["tokens"]) as u32 });
        }
        let choices = record["continuations"].as_array().or(record["labels"].as_array()).into_iter().flatten();
        answer.confidence = choices.filter_map(|choice| Some(choice["probability"].as_f64()? as f32)).reduce(f32::max);
        if record["message"].is_object() && record["continuations"].is_null() {
            replies::take_message(&mut answer, &record);
        }
        Self { answer, record }
    }
}

/// Refuses a right answer that no set-up could give.
pub fn check_label(expected: &str, labels: Option<&[String]>) -> Result<()> {
    let wanted = comparable(expected);
    if labels.is_some_and(|labels| labels.iter().all(|label| comparable(label) != wanted)) {
        return Err(Error::Refused(
            Message::plain(format!("its right answer {expected:?}")).and(" is not one of {labels}"),
        ));
    }
    Ok(())
}

/// Enough of a prompt to know the row by. Rows mostly differ at the end, after their shared instruction.
pub fn excerpt(prompt: &Prompt) -> String {
    const START: usize = 100;
    const END: usize = 500;
    let text = match prompt {
        Prompt::Text(text) => text.clone(),
        Prompt::Messages(messages) => {
            let content = messages.last().map_or(&Value::Null, |last| &last["content"]);
            content.as_str().map_or_else(|| content.to_string(), String::from)
        }
        _ => String::new(),
    };
    if text.len() <= START + END {
        return text;
    }
    format!("{} … {}", &text[..text.floor_char_boundary(START)], &text[text.ceil_char_boundary(text.len() - END)..])
}
