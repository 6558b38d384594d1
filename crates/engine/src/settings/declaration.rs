//! All that one line of the list says about a setting.

use serde_json::Value;

/// How a setting is written as a flag.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Form {
    /// Without a value.
    #[default]
    Switch,
    /// With a value, which the help calls this.
    One(&'static str),
    /// The same, once for each item of a list. A row may give the list, or its only item.
    Repeated(&'static str),
}

/// Turns the other forms that a row may use into the one that the setting's type reads.
pub(super) type Normaliser = fn(&Value) -> Result<Value, String>;

/// What front ends and the engine know of a setting, beside its type and its default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Declaration {
    /// The heading that it is listed under.
    pub group: &'static str,
    /// What it does, in a sentence.
    pub help: &'static str,
    /// How it is written as a flag.
    pub form: Form,
    /// The only values that it takes, if it has few.
    pub choices: &'static [&'static str],
    /// Further keys and flags for it.
    pub aliases: Vec<&'static str>,
    /// Its flag, if that is not its name.
    pub flag: Option<&'static str>,
    /// Its flag of one letter.
    pub letter: Option<char>,
    /// What its flag means without a value, if that is allowed.
    pub if_bare: Option<&'static str>,
    /// The name of llama.cpp's environment variable for it, after `LLAMA_ARG_`.
    pub variable: Option<&'static str>,
    /// Whether its flag reads escapes such as `\n`.
    pub has_escapes: bool,
    /// Whether `NAME_file` can name a file that holds it.
    pub may_be_in_file: bool,
    pub(super) range: Option<(f64, f64)>,
    pub(super) normaliser: Option<Normaliser>,
    /// Its key under GGUF's `general.sampling`, and its field of transformers' `GenerationConfig`.
    pub(super) in_gguf: Option<&'static str>,
    pub(super) in_transformers: Option<&'static str>,
    pub(super) is_unrecorded: bool,
    pub(super) is_steering: bool,
}

/// The words of the list.
impl Declaration {
    pub(super) fn new(group: &'static str, help: &'static str) -> Self {
        Self { group, help: help.trim(), ..Self::default() }
    }

    pub(super) fn value(self, name: &'static str) -> Self {
        Self { form: Form::One(name), ..self }
    }

    pub(super) fn repeated(self, name: &'static str) -> Self {
        Self { form: Form::Repeated(name), ..self }
    }

    /// A real number within these bounds.
    pub(super) fn number(self, least: f64, most: f64) -> Self {
        Self { range: Some((least, most)), ..self.value("X") }
    }

    /// A whole number within these bounds.
    pub(super) fn count(self, least: i64, most: i64) -> Self {
        Self { range: Some((least as f64, most as f64)), ..self.value("N") }
    }

    pub(super) fn choices(self, choices: &'static [&'static str]) -> Self {
        Self { choices, ..self }
    }

    pub(super) fn alias(mut self, alias: &'static str) -> Self {
        self.aliases.push(alias);
        self
    }

    pub(super) fn flag(self, flag: &'static str) -> Self {
        Self { flag: Some(flag), ..self }
    }

    pub(super) fn letter(self, letter: char) -> Self {
        Self { letter: Some(letter), ..self }
    }

    pub(super) fn if_bare(self, value: &'static str) -> Self {
        Self { if_bare: Some(value), ..self }
    }

    pub(super) fn variable(self, name: &'static str) -> Self {
        Self { variable: Some(name), ..self }
    }

    pub(super) fn escapes(self) -> Self {
        Self { has_escapes: true, ..self }
    }

    pub(super) fn file(self) -> Self {
        Self { may_be_in_file: true, ..self }
    }

    pub(super) fn normalised(self, normaliser: Normaliser) -> Self {
        Self { normaliser: Some(normaliser), ..self }
    }

    pub(super) fn gguf(self, key: &'static str) -> Self {
        Self { in_gguf: Some(key), ..self }
    }

    pub(super) fn transformers(self, field: &'static str) -> Self {
        Self { in_transformers: Some(field), ..self }
    }

    /// It cannot shape an output, so records leave it out.
    pub(super) fn unrecorded(self) -> Self {
        Self { is_unrecorded: true, ..self }
    }

    /// People would expect it to steer the choice between continuations, so it is refused beside them.
    pub(super) fn steers(self) -> Self {
        Self { is_steering: true, ..self }
    }
}
