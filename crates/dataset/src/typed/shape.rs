//! The one type that holds all values of a column.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use serde_json::Value;

/// An object with more keys than this is a map from data to data.
const MAX_FIELDS: usize = 256;

#[derive(Clone, PartialEq)]
pub(super) enum Shape {
    Null,
    /// Only empty texts so far, which are a spreadsheet's nulls.
    Blank,
    Bool,
    /// Whether a float holds each of them too.
    Integer {
        is_small: bool,
    },
    Float,
    Date,
    Time {
        is_utc: bool,
    },
    List(Box<Shape>),
    Object(Vec<(String, Shape)>),
    /// Texts, or values of mixed types as text.
    Text,
}

/// A date or a time in ISO 8601.
pub(super) fn time_in(value: &Value) -> Option<NaiveDateTime> {
    let text = value.as_str()?.trim_end_matches('Z');
    text.parse().ok().or_else(|| Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN)))
}

/// Spreadsheets keep fifteen digits.
pub(super) fn is_small(integer: i64) -> bool {
    integer.unsigned_abs() < 10u64.pow(15)
}

impl Shape {
    /// Makes it hold `value` too.
    pub fn widen(&mut self, value: &Value, may_be_time: bool) {
        let is_open = matches!(self, Self::Null | Self::Blank);
        match (&mut *self, value) {
            (Self::Text, _) | (_, Value::Null) => {}
            _ if text::json::long_integer(value).is_some() => *self = Self::Text,
            (_, Value::String(text)) if text.is_empty() => *self = if is_open { Self::Blank } else { return },
            (Self::List(inner), Value::Array(items)) => items.iter().for_each(|item| inner.widen(item, false)),
            (Self::Object(fields), Value::Object(keys)) => {
                for (key, value) in keys.iter().take(MAX_FIELDS + 1) {
                    let index = fields.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
                        fields.push((key.clone(), Self::Null));
                        fields.len() - 1
                    });
                    fields[index].1.widen(value, false);
                }
                if fields.len() > MAX_FIELDS {
                    *self = Self::Text;
                }
            }
            (_, Value::Array(_) | Value::Object(_)) if is_open => {
                *self = if value.is_array() { Self::List(Self::Null.into()) } else { Self::Object(Vec::new()) };
                self.widen(value, false);
            }
            _ if is_open => *self = Self::of_scalar(value, may_be_time),
            _ => *self = self.joined(Self::of_scalar(value, may_be_time)),
        }
    }

    fn of_scalar(value: &Value, may_be_time: bool) -> Self {
        match value {
            Value::Bool(_) => Self::Bool,
            _ if let Some(integer) = value.as_i64() => Self::Integer { is_small: is_small(integer) },
            _ if value.is_f64() => Self::Float,
            Value::String(text) if may_be_time && time_in(value).is_some() => match text.contains('T') {
                true => Self::Time { is_utc: text.ends_with('Z') },
                false => Self::Date,
            },
            _ => Self::Text,
        }
    }

    fn joined(&self, other: Self) -> Self {
        match (self.clone(), other) {
            (own, other) if own == other => own,
            (Self::Integer { .. }, Self::Integer { .. }) => Self::Integer { is_small: false },
            (Self::Float, Self::Integer { is_small: true }) | (Self::Integer { is_small: true }, Self::Float) => {
                Self::Float
            }
            (Self::Date, time @ Self::Time { is_utc: false }) | (time @ Self::Time { is_utc: false }, Self::Date) => {
                time
            }
            _ => Self::Text,
        }
    }
}
