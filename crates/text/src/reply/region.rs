//! One field of a `response_template`: what opens and closes it, and how its text becomes a value.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::body::Parser;
use super::delimiter::Delimiter;
use super::message::Trim;

/// What a field is in the message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Reasoning,
    Content,
    Calls,
    /// OpenAI's messages have no place for it.
    Other,
}

impl Role {
    pub fn of_field(name: &str) -> Self {
        match name {
            "reasoning_content" | "thinking" | "reasoning" => Self::Reasoning,
            "content" => Self::Content,
            "tool_calls" => Self::Calls,
            _ => Self::Other,
        }
    }
}

/// A text, or a list of them.
#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub(super) enum Literals {
    One(String),
    Many(Vec<String>),
}

impl Literals {
    pub fn list(&self) -> &[String] {
        match self {
            Self::One(literal) => std::slice::from_ref(literal),
            Self::Many(literals) => literals,
        }
    }
}

pub(super) fn delimiter(literals: Option<&Literals>, pattern: Option<&str>) -> Result<Option<Delimiter>, String> {
    match (literals, pattern) {
        (Some(_), Some(_)) => Err("a delimiter is given both as a text and as a pattern".into()),
        (Some(literals), None) => Delimiter::of_literals(literals.list()).map(Some),
        (None, pattern) => pattern.map(Delimiter::of_pattern).transpose(),
    }
}

/// A field as transformers writes it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Field {
    open: Option<Literals>,
    open_pattern: Option<String>,
    close: Option<Literals>,
    close_pattern: Option<String>,
    content: Option<String>,
    content_args: Value,
    join: Option<String>,
    transform: Value,
    transform_each: bool,
    /// A field that comes again is always kept, and one that is absent is never an error.
    #[serde(rename = "repeats")]
    _repeats: bool,
    #[serde(rename = "optional")]
    _optional: bool,
}

pub(super) struct Region {
    pub role: Role,
    /// `None` for the one that takes all text outside the others. A group called `body` begins the body.
    pub open: Option<Delimiter>,
    pub close: Option<Delimiter>,
    /// What is left out of the text wherever it stands, and that as a pattern.
    pub markers: Vec<String>,
    pub any_marker: Option<Delimiter>,
    pub parser: Parser,
    pub trim: Trim,
    pub separator: String,
    /// Whether it counts only before any content. A call must then be of a tool that was offered.
    pub is_at_start_only: bool,
    /// Whether it is one of our forms, whose calls end where their value does, and hold nothing else.
    pub is_own: bool,
    transform: Value,
    transforms_each: bool,
}

impl Region {
    /// `more_markers` are left out of the text as the field's own literal delimiters are.
    pub fn new(role: Role, field: &Field, more_markers: &[String]) -> Result<Self, String> {
        let own_markers = [&field.open, &field.close].into_iter().flatten().flat_map(Literals::list);
        // A brace or a line end may close a field, and is ordinary text elsewhere.
        let is_marker = |literal: &&String| literal.trim().len() > 3 && literal.trim_start().starts_with(['<', '[']);
        let markers: Vec<_> = own_markers.filter(is_marker).chain(more_markers).cloned().collect();
        let parser = Parser::new(field.content.as_deref().unwrap_or("text"), &field.content_args)?;
        Ok(Self {
            role,
            open: delimiter(field.open.as_ref(), field.open_pattern.as_deref())?,
            close: delimiter(field.close.as_ref(), field.close_pattern.as_deref())?,
            any_marker: (!markers.is_empty()).then(|| Delimiter::of_literals(&markers)).transpose()?,
            markers,
            trim: if matches!(parser, Parser::Text { strips: false }) { Trim::Never } else { Trim::Always },
            parser,
            separator: field.join.clone().unwrap_or("\n".into()),
            is_at_start_only: false,
            is_own: false,
            transform: field.transform.clone(),
            transforms_each: field.transform_each,
        })
    }

    /// What may be calls in the `value` of its body. An item that the transform does not suit is null.
    pub fn items(&self, value: Value, captures: &Map<String, Value>) -> Vec<Value> {
        let transformed = |own: Map<String, Value>| {
            let scope = Value::Object(captures.clone().into_iter().chain(own).collect());
            transform(&self.transform, &scope).unwrap_or_default()
        };
        match value {
            Value::Array(items) if self.transforms_each => {
                items.into_iter().map(|item| transformed(item.as_object().cloned().unwrap_or_default())).collect()
            }
            _ if self.transform.is_null() => listed(value),
            _ => listed(transformed(Map::from_iter([("content".into(), value)]))),
        }
    }
}

fn listed(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { vec![value] }
}

/// `template`, with each string such as `{content.name}` replaced by that value of `scope`.
fn transform(template: &Value, scope: &Value) -> Option<Value> {
    match template {
        Value::Array(items) => items.iter().map(|item| transform(item, scope)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| Some((key.clone(), transform(field, scope)?))).collect()
        }
        Value::String(text) if let Some(path) = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')) => {
            path.split('.').try_fold(scope, |value, key| value.get(key)).cloned()
        }
        constant => Some(constant.clone()),
    }
}
