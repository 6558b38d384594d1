//! The engine's errors as the exceptions of `runner.errors`.

use engine::Error;
use pyo3::prelude::*;

/// An exception that has not been raised yet.
pub struct Failure {
    class: &'static str,
    message: String,
}

impl Failure {
    pub fn new(class: &'static str, message: impl ToString) -> Self {
        Self { class, message: message.to_string() }
    }

    /// For an `error` that has this `message` already.
    pub fn of(error: &Error, message: &str) -> Self {
        Self::new(class_of(error), message)
    }
}

fn class_of(error: &Error) -> &'static str {
    match error {
        _ if error.is_wrong_usage() => "UsageError",
        _ if error.is_internal() => "InternalError",
        Error::Context { cause, .. } | Error::Key { cause, .. } => class_of(cause),
        Error::Model { cause, .. } | Error::Adapter { cause, .. } if class_of(cause) == "HubError" => "HubError",
        Error::Model { .. } | Error::DraftModel { .. } | Error::Gguf(_) | Error::Convert(_) => "ModelError",
        Error::Adapter { .. } | Error::UnknownAdapter(_) => "AdapterError",
        _ if error.is_beyond_a_limit() => "LimitError",
        Error::Hub(_) => "HubError",
        Error::File(_) | Error::Io(_) => "FileError",
        _ => "InputError",
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::of(&error, &error.spelled(|setting| keyword_of(setting.name()).into()))
    }
}

/// What Python calls the setting or the option of this `name`.
pub fn keyword_of(name: &str) -> &str {
    match name {
        "hf_repo" => "model",
        "vs" => "the first",
        other => other,
    }
}

impl From<Failure> for PyErr {
    fn from(Failure { class, message }: Failure) -> Self {
        Python::attach(|py| {
            let made = py.import("runner.errors").and_then(|errors| errors.call_method1(class, (message,)));
            made.map_or_else(|error| error, PyErr::from_value)
        })
    }
}
