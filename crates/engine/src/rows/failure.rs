//! Why a row failed.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::error::Error;
use crate::settings::list::Setting;

/// A record's error. It reads as its message, which is all that JSON has of it.
#[derive(Debug)]
pub struct Failure {
    cause: Error,
    message: String,
}

impl From<Error> for Failure {
    fn from(cause: Error) -> Self {
        Self { message: cause.spelled(|setting| setting.name().into()), cause }
    }
}

impl Failure {
    /// What went wrong.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    pub(crate) fn into_cause(self) -> Error {
        self.cause
    }

    /// Has its message begin with the row's `place` in a file, and call each setting what `spell` calls it.
    pub fn locate(&mut self, place: &str, spell: impl Fn(Setting) -> String) {
        self.message = format!("{place}: {}", self.cause.spelled(spell));
    }
}

impl std::ops::Deref for Failure {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self)
    }
}

impl Serialize for Failure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}
