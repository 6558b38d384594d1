//! Text about settings, which each front end calls by its own names.

use std::fmt;

use crate::settings::list::Setting;

/// A sentence that names settings.
#[derive(Clone, Debug)]
pub struct Message {
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Setting(Setting),
    /// A setting that came as JSON, and so goes by its key in every front end.
    Key(Setting),
}

impl Message {
    /// In `template`, a setting's name stands between braces.
    pub fn new(template: &'static str) -> Self {
        Self { parts: Vec::new() }.and(template)
    }

    /// `text` as it is, which may be a user's.
    pub fn plain(text: impl ToString) -> Self {
        Self { parts: vec![Part::Text(text.to_string())] }
    }

    /// This, followed by a template.
    #[must_use]
    pub fn and(mut self, template: &'static str) -> Self {
        for (index, piece) in template.split(['{', '}']).enumerate() {
            let is_between_braces = index % 2 == 1;
            let setting = || Setting::from_key(piece).unwrap_or(Setting::Other(piece));
            self.parts.push(if is_between_braces { Part::Setting(setting()) } else { Part::Text(piece.into()) });
        }
        self
    }

    /// This, followed by `text` as it is.
    #[must_use]
    pub fn and_plain(mut self, text: impl ToString) -> Self {
        self.parts.push(Part::Text(text.to_string()));
        self
    }

    /// This, followed by the name of `setting`.
    pub(crate) fn and_setting(mut self, setting: Setting) -> Self {
        self.parts.push(Part::Setting(setting));
        self
    }

    /// The name of `setting`, and then `text` as it is.
    pub fn about(setting: Setting, text: String) -> Self {
        Self { parts: vec![Part::Setting(setting), Part::Text(text)] }
    }

    /// The same, for a setting that came as JSON.
    pub(crate) fn about_key(setting: Setting, text: String) -> Self {
        Self { parts: vec![Part::Key(setting), Part::Text(text)] }
    }

    /// The settings that it names, in order.
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        self.parts.iter().filter_map(|part| match part {
            Part::Setting(setting) | Part::Key(setting) => Some(*setting),
            Part::Text(_) => None,
        })
    }

    /// Its text, with each setting called what `spell` calls it.
    pub fn spelled(&self, spell: impl Fn(Setting) -> String) -> String {
        let text_of = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Setting(setting) => spell(*setting),
            Part::Key(setting) => setting.name().into(),
        };
        self.parts.iter().map(text_of).collect()
    }
}

impl fmt::Display for Message {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.spelled(|setting| setting.name().into()))
    }
}
