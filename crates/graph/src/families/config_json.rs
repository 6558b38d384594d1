//! Typed access to a configuration that transformers saved, with errors that name the key.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Error;

/// The fields of a JSON object, such as a config.json.
#[derive(Clone, Copy)]
pub struct ConfigJson<'a> {
    /// `None` for a section that is absent.
    fields: Option<&'a Map<String, Value>>,
}

impl<'a> ConfigJson<'a> {
    /// A view of these fields.
    pub fn new(fields: &'a Map<String, Value>) -> Self {
        Self { fields: Some(fields) }
    }

    /// The value of `key` as it is, even if it is null.
    pub(crate) fn raw(&self, key: &str) -> Option<&'a Value> {
        self.fields?.get(key)
    }

    /// The value of `key`. Null counts as absent.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        match self.raw(key) {
            None | Some(Value::Null) => Ok(None),
            Some(value) => T::deserialize(value).map(Some).map_err(|error| Error::Config(format!("{key}: {error}"))),
        }
    }

    /// The value of `key`, which must be there.
    pub fn require<T: Deserialize<'a>>(&self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| Error::Config(format!("{key} is missing")))
    }

    /// The object under `key`, or an empty one.
    pub(crate) fn section(&self, key: &str) -> Result<Self, Error> {
        match self.raw(key) {
            None | Some(Value::Null) => Ok(Self { fields: None }),
            Some(Value::Object(fields)) => Ok(Self::new(fields)),
            Some(_) => Err(Error::Config(format!("{key} is not an object"))),
        }
    }

    /// Whether `key` has a value other than null, false or an empty one.
    pub fn is_set(&self, key: &str) -> bool {
        match self.raw(key) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(fields)) => !fields.is_empty(),
            Some(_) => true,
        }
    }

    /// Whether this configuration was saved by transformers 5 or later.
    pub fn is_from_transformers_5(&self) -> bool {
        let version = self.raw("transformers_version").and_then(Value::as_str);
        version.and_then(|version| version.split('.').next()?.parse::<u32>().ok()) >= Some(5)
    }

    /// The error that refuses the value of `key`.
    pub fn unsupported(&self, key: &str) -> Error {
        let value: String = self.raw(key).unwrap_or(&Value::Null).to_string().chars().take(200).collect();
        Error::Config(format!("{key} = {value} would change the result, and is not supported"))
    }
}
