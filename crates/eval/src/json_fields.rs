//! For right answers that are JSON: how often the answer is JSON too, and how often each field is right.

use serde_json::{Map, Value};
use unicode_normalization::UnicodeNormalization;

/// Right answers whose keys are data would otherwise have a field for every row.
const MAX_FIELDS: usize = 200;

#[derive(Default)]
pub(crate) struct Share {
    right: usize,
    rows: usize,
}

impl Share {
    pub fn add(&mut self, is_right: bool) {
        self.right += usize::from(is_right);
        self.rows += 1;
    }

    pub fn value(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.right as f64 / self.rows as f64)
    }
}

#[derive(Default)]
pub(crate) struct JsonFields {
    pub valid: Share,
    /// By their paths, such as `address.city`, in the order of their first coming.
    fields: Vec<(String, Share)>,
}

impl JsonFields {
    /// Counts a row if `expected` is a JSON object or array, and says whether `given` has the same value.
    pub fn add(&mut self, given: &str, expected: &str) -> bool {
        let Ok(expected @ (Value::Object(_) | Value::Array(_))) = text::json::parse(expected.as_bytes()) else {
            return false;
        };
        let given = text::json::parse::<Value>(given.as_bytes()).ok();
        self.valid.add(given.is_some());
        if let Value::Object(fields) = &expected {
            self.add_fields("", given.as_ref(), fields);
        }
        given.is_some_and(|given| are_equal(&given, &expected))
    }

    fn add_fields(&mut self, prefix: &str, given: Option<&Value>, expected: &Map<String, Value>) {
        for (key, expected) in expected {
            let path = format!("{prefix}{key}");
            let given = given.and_then(|given| given.get(key));
            if let Some(inner) = expected.as_object().filter(|inner| !inner.is_empty()) {
                self.add_fields(&format!("{path}."), given, inner);
                continue;
            }
            if self.fields.len() < MAX_FIELDS && self.fields.iter().all(|(known, _)| *known != path) {
                self.fields.push((path.clone(), Share::default()));
            }
            if let Some((_, share)) = self.fields.iter_mut().find(|(known, _)| *known == path) {
                share.add(given.is_some_and(|given| are_equal(given, expected)));
            }
        }
    }

    /// Each field's accuracy, over the rows whose right answer has it.
    pub fn accuracies(&self) -> impl Iterator<Item = (&str, f64)> {
        self.fields.iter().filter_map(|(path, share)| Some((path.as_str(), share.value()?)))
    }
}

/// As `==`, but 2 is 2.0, and a character may be composed or not.
pub(crate) fn are_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(float), Value::Number(whole)) | (Value::Number(whole), Value::Number(float))
            if float.is_f64() && !whole.is_f64() =>
        {
            float.as_f64().is_some_and(|float| float.fract() == 0.0 && Some(float as i128) == whole.as_i128())
        }
        (Value::String(a), Value::String(b)) => a.nfc().eq(b.nfc()),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_equal(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| are_equal(a, b)))
        }
        _ => a == b,
    }
}
