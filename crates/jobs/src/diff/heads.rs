//! Says whether two embeddings, or two results of a classifier, differ, and why.

use engine::{Engine, Prompt, Purpose, Row};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::causes;
use super::comparison::Explanation;
use super::side::TOLERANCE;
use crate::errors::{Result, input};

/// Embeddings are the same if they are no further apart than this share of their length.
const EMBEDDING_TOLERANCE: f32 = 0.001;

#[derive(Deserialize)]
struct Label {
    label: String,
    logit: f32,
}

#[derive(Deserialize, PartialEq)]
struct Entity {
    label: String,
    start: usize,
    end: usize,
}

/// The fields of a head's record that a comparison reads.
#[derive(Deserialize)]
pub(super) struct Read {
    prompt_tokens: Vec<u32>,
    labels: Option<Vec<Label>>,
    entities: Option<Vec<Entity>>,
    embedding: Option<Vec<f32>>,
    #[serde(default)]
    settings: Map<String, Value>,
    /// Only in a record from transformers.
    prompt: Option<String>,
}

impl Read {
    /// `None` if that is not the record of a head.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|read: &Self| read.purpose().is_some())
    }

    fn of(engine: &Engine, mut row: Row, purpose: Option<Purpose>) -> Result<Self> {
        row.purpose = purpose;
        serde_json::from_str(&engine.complete(row)?.to_line()).map_err(input)
    }

    fn purpose(&self) -> Option<Purpose> {
        let of_labels = self.labels.as_ref().map(|_| Purpose::Classify);
        of_labels.or(self.entities.as_ref().map(|_| Purpose::Tag)).or(self.embedding.as_ref().map(|_| Purpose::Embed))
    }

    /// Whether `other` is the same, and how far it is.
    fn compare(&self, other: &Self) -> (bool, String) {
        if let (Some(a), Some(b)) = (&self.embedding, &other.embedding) {
            return compare_embeddings(a, b);
        }
        if let (Some(a), Some(b)) = (&self.labels, &other.labels) {
            return compare_labels(a, b);
        }
        let [a, b] = [self, other].map(|side| side.entities.as_deref().unwrap_or_default());
        let only = |own: &[Entity], others: &[Entity]| {
            let show = |Entity { label, start, end }: &Entity| format!("{label} at {start} to {end}");
            Vec::from_iter(own.iter().filter(|entity| !others.contains(entity)).map(show))
        };
        match a == b {
            true => (true, format!("{} entities", a.len())),
            false => (false, format!("only A has {:?}, and only B has {:?}", only(a, b), only(b, a))),
        }
    }
}

fn compare_embeddings(a: &[f32], b: &[f32]) -> (bool, String) {
    if a.len() != b.len() {
        return (false, format!("A has {} values, and B has {}", a.len(), b.len()));
    }
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let gaps: Vec<_> = a.iter().zip(b).map(|(a, b)| a - b).collect();
    let [of_a, of_b, distance] = [a, b, &gaps].map(|values| dot(values, values).sqrt());
    let cosine = dot(a, b) / (of_a * of_b);
    let text = format!("{} values, with a cosine of {cosine:.6} and the lengths {of_a:.4} and {of_b:.4}", a.len());
    (distance <= EMBEDDING_TOLERANCE * of_a, text)
}

fn compare_labels(a: &[Label], b: &[Label]) -> (bool, String) {
    if a.len() != b.len() {
        return (false, format!("A has {} labels, and B has {}", a.len(), b.len()));
    }
    let drift = a.iter().zip(b).map(|(a, b)| (a.logit - b.logit).abs()).fold(0.0, f32::max);
    let [of_a, of_b] = [a, b]
        .map(|labels| labels.iter().max_by(|a, b| a.logit.total_cmp(&b.logit)).map_or("", |best| best.label.as_str()));
    let text = format!("the best label is {of_a:?} in A and {of_b:?} in B, with logits up to {drift:.6} apart");
    (drift <= TOLERANCE && of_a == of_b, text)
}

pub(super) fn against_engine(engine: &Engine, prompt: &str, other: &Engine, its_prompt: &str) -> Result<Explanation> {
    let a = Read::of(engine, Row::text(prompt), None)?;
    Ok(explain(engine, &a, &Read::of(other, Row::text(its_prompt), a.purpose())?))
}

/// Without a `prompt`, A gets B's.
pub(super) fn against_record(engine: &Engine, prompt: Option<String>, b: &Read) -> Result<Explanation> {
    let pair = b.settings.get("text_pair").and_then(Value::as_str).filter(|_| prompt.is_none());
    let row = match (prompt.or(b.prompt.clone()), pair) {
        (Some(text), Some(pair)) => Row::text(text).pair(pair),
        (Some(text), None) => Row::text(text),
        (None, None) if b.entities.is_none() => Row::new(Prompt::Tokens(b.prompt_tokens.clone())),
        (None, _) => return Err(engine::Error::setting("B's tokens do not say all about its text; give {prompt}")),
    };
    Ok(explain(engine, &Read::of(engine, row, b.purpose())?, b))
}

fn explain(engine: &Engine, a: &Read, b: &Read) -> Explanation {
    let (is_near, distance) = a.compare(b);
    let prompt_cause = causes::prompt(engine.tokenizer(), &a.prompt_tokens, &b.prompt_tokens);
    if is_near && prompt_cause.is_none() {
        return Explanation { is_same: true, text: format!("same: {distance}") };
    }
    let names = causes::settings(&a.settings, &b.settings);
    let cause = prompt_cause.unwrap_or_else(|| match names.is_empty() {
        true => "the weights or their precision".into(),
        false => {
            format!("the weights, or the settings: {}", causes::describe_settings(&names, &a.settings, &b.settings))
        }
    });
    Explanation { is_same: false, text: format!("cause: {cause}\n{distance}") }
}
