//! One of the schemas that a value must satisfy together, and its keywords.

use serde_json::{Map, Value};

use super::shape::Count;
use crate::Error;

/// Keywords that restrict a value, apart from `$ref` and `allOf`. Unknown ones are annotations.
const UNDERSTOOD: &str = "type const enum anyOf oneOf minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    minLength maxLength pattern format items prefixItems minItems maxItems uniqueItems properties required \
    additionalProperties patternProperties propertyNames minProperties maxProperties";
const REFUSED: &str = "not if contains dependencies dependentRequired dependentSchemas unevaluatedItems \
    unevaluatedProperties $dynamicRef $recursiveRef x-guidance";

static NOTHING: Value = Value::Bool(false);

#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub value: &'a Value,
    /// `value` is no schema, but the one value that is allowed.
    pub is_constant: bool,
    /// A branch of `oneOf` that the output must not satisfy. It restricts values, but lists no property to generate.
    pub is_rival: bool,
}

impl<'a> Part<'a> {
    pub fn root(schema: &'a Value) -> Self {
        Self { value: schema, is_constant: false, is_rival: false }
    }

    /// A part for something inside this one.
    pub fn inner(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    /// A part that no value satisfies.
    pub fn nothing(self) -> Self {
        Self { value: &NOTHING, is_constant: false, ..self }
    }

    pub fn is_nothing(self) -> bool {
        !self.is_constant && *self.value == NOTHING
    }

    pub fn identity(self) -> (*const Value, bool, bool) {
        (self.value, self.is_constant, self.is_rival)
    }

    /// Whether any keyword of its own restricts the value. One that runner cannot follow is an error.
    pub fn restricts(self) -> Result<bool, Error> {
        let keywords = match self.value {
            _ if self.is_constant => return Ok(true),
            Value::Bool(allows_everything) => return Ok(!allows_everything),
            Value::Object(keywords) => keywords,
            other => return Err(Error::constraint(format!("{} is not a schema", shortened(other)))),
        };
        let is_in = |list: &str, keyword: &str| list.split_whitespace().any(|listed| listed == keyword);
        if let Some(keyword) = keywords.keys().find(|keyword| is_in(REFUSED, keyword)) {
            return Err(Error::constraint(format!("the schema keyword `{keyword}` is not supported")));
        }
        Ok(keywords.keys().any(|keyword| is_in(UNDERSTOOD, keyword)))
    }

    pub fn get(self, keyword: &str) -> Option<&'a Value> {
        if self.is_constant { None } else { self.value.get(keyword) }
    }

    /// The value of `keyword` through `read`, which gives `None` if it is not the `expected` kind.
    pub fn typed<T>(
        self,
        keyword: &str,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.get(keyword) else { return Ok(None) };
        match read(value) {
            Some(read) => Ok(Some(read)),
            None => Err(Error::constraint(format!("`{keyword}` must be {expected}, not {}", shortened(value)))),
        }
    }

    pub fn list(self, keyword: &str) -> Result<Option<&'a Vec<Value>>, Error> {
        self.typed(keyword, "a list", Value::as_array)
    }

    pub fn map(self, keyword: &str) -> Result<Option<&'a Map<String, Value>>, Error> {
        self.typed(keyword, "an object", Value::as_object)
    }

    pub fn string(self, keyword: &str) -> Result<Option<&'a str>, Error> {
        self.typed(keyword, "a string", Value::as_str)
    }
}

/// The tightest limits that `parts` set with these two keywords.
pub(super) fn count(parts: &[Part], least_keyword: &str, most_keyword: &str) -> Result<Count, Error> {
    // No output is this long, so a larger maximum is as good as none.
    const HUGE: usize = 1 << 30;
    let whole = |value: &Value| value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
    let mut count = Count { least: 0, most: usize::MAX };
    for part in parts {
        if let Some(least) = part.typed(least_keyword, "a count", whole)? {
            count.least = count.least.max(least as usize).min(HUGE);
        }
        if let Some(most) = part.typed(most_keyword, "a count", whole)?.filter(|&most| most < HUGE as f64) {
            count.most = count.most.min(most as usize);
        }
    }
    Ok(count)
}

pub(super) fn shortened(value: &Value) -> String {
    value.to_string().chars().take(60).collect()
}
