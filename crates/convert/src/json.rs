//! JSON configuration files, with errors that name the file and the key.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Error;

const MAX_BYTES: u64 = 128 << 20;

#[derive(Clone, Default)]
pub(crate) struct Json {
    pub path: PathBuf,
    pub fields: Map<String, Value>,
}

/// A file's text, or `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>, Error> {
    let file = match std::fs::File::open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(|error| Error::file(path, error))?,
    };
    if file.metadata().is_ok_and(|about| about.len() > MAX_BYTES) {
        return Err(Error::file(path, format!("it is above the limit of {MAX_BYTES} bytes")));
    }
    let mut text = String::new();
    text::decoded(file).read_to_string(&mut text).map_err(|error| Error::file(path, error))?;
    Ok(Some(text))
}

impl Json {
    /// A file that is absent counts as empty.
    pub fn optional(folder: &Path, name: &str) -> Result<Self, Error> {
        let path = folder.join(name);
        let parsed = read_text(&path)?.map(|text| serde_json::from_str(&text)).transpose();
        let fields = parsed.map_err(|error| Error::file(&path, format!("it is not a JSON object: {error}")))?;
        Ok(Self { path, fields: fields.unwrap_or_default() })
    }

    pub fn required(folder: &Path, name: &str) -> Result<Self, Error> {
        let json = Self::optional(folder, name)?;
        if json.fields.is_empty() { Err(json.error("it is missing or empty")) } else { Ok(json) }
    }

    /// Null counts as absent.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>, Error> {
        let value = self.fields.get(key).filter(|value| !value.is_null());
        value.map(T::deserialize).transpose().map_err(|error| self.error(format!("{key}: {error}")))
    }

    pub fn require<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| self.error(format!("{key} is missing")))
    }

    /// The object under `key`, or an empty one.
    pub fn section(&self, key: &str) -> Result<Self, Error> {
        Ok(Self { path: self.path.clone(), fields: self.get(key)?.unwrap_or_default() })
    }

    /// Whether `key` has a value other than null, false or an empty one.
    pub fn is_set(&self, key: &str) -> bool {
        match self.fields.get(key) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(fields)) => !fields.is_empty(),
            Some(_) => true,
        }
    }

    /// Whether this configuration was saved by transformers 5 or later.
    pub fn is_from_transformers_5(&self) -> bool {
        let version = self.fields.get("transformers_version").and_then(Value::as_str);
        version.and_then(|version| version.split('.').next()?.parse::<u32>().ok()) >= Some(5)
    }

    pub fn unsupported(&self, key: &str) -> Error {
        let value: String = self.fields.get(key).unwrap_or(&Value::Null).to_string().chars().take(200).collect();
        self.error(format!("{key} = {value} would change the result, and is not supported"))
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::file(&self.path, problem)
    }
}
