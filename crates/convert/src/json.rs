//! JSON configuration files, with errors that name the file and the key.

use std::io::Read;
use std::path::{Path, PathBuf};

use graph::ConfigJson;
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

    pub fn view(&self) -> ConfigJson<'_> {
        ConfigJson::new(&self.fields)
    }

    /// Null counts as absent.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>, Error> {
        self.view().get(key).map_err(|error| self.error(error))
    }

    pub fn require<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.view().require(key).map_err(|error| self.error(error))
    }

    /// The object under `key`, or an empty one.
    pub fn section(&self, key: &str) -> Result<Self, Error> {
        Ok(Self { path: self.path.clone(), fields: self.get(key)?.unwrap_or_default() })
    }

    /// Whether `key` has a value other than null, false or an empty one.
    pub fn is_set(&self, key: &str) -> bool {
        self.view().is_set(key)
    }

    pub fn is_from_transformers_5(&self) -> bool {
        self.view().is_from_transformers_5()
    }

    pub fn unsupported(&self, key: &str) -> Error {
        self.error(self.view().unsupported(key))
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::file(&self.path, problem)
    }
}
