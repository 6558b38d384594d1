//! Strings: their length, patterns and formats.

use std::collections::{BTreeMap, BTreeSet};

use llguidance::derivre::{Regex, RegexAst, RegexBuilder};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::Error;
use crate::pattern::check_pattern;

/// The formats that llguidance can generate. Any other is an annotation, as the standard says.
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// Bounds the work of deciding whether patterns can match anything.
const FUEL: u64 = 100_000;

#[derive(Clone)]
pub(super) struct Text {
    pub shortest: usize,
    pub longest: usize,
    pub patterns: Vec<String>,
    pub formats: Vec<String>,
}

fn looks_ahead(pattern: &str) -> bool {
    pattern.contains("(?=") || pattern.contains("(?!")
}

impl Text {
    /// Whether it has a pattern that llguidance's schemas cannot take.
    pub fn looks_ahead(&self) -> bool {
        self.patterns.iter().any(|pattern| looks_ahead(pattern))
    }

    pub fn to_schema(&self) -> Value {
        let mut all = vec![json!({"minLength": self.shortest})];
        if self.longest < usize::MAX {
            all.push(json!({"maxLength": self.longest}));
        }
        all.extend(self.patterns.iter().map(|pattern| json!({"pattern": pattern})));
        let known = self.formats.iter().filter(|format| FORMATS.contains(&format.as_str()));
        all.extend(known.map(|format| json!({"format": format})));
        json!({"type": "string", "allOf": all})
    }

    /// Whether no string can have this length and these patterns.
    pub fn is_impossible(&self) -> Result<bool, Error> {
        if self.shortest > self.longest || self.patterns.is_empty() || self.looks_ahead() {
            return Ok(self.shortest > self.longest);
        }
        let mut all: Vec<_> = self.patterns.iter().map(|pattern| search(pattern)).collect::<Result<_, _>>()?;
        let character = RegexAst::Regex("(?s:.)".into());
        let longest = u32::try_from(self.longest).unwrap_or(u32::MAX);
        all.push(RegexAst::Repeat(character.into(), self.shortest as u32, longest));
        Ok(compile(&RegexAst::And(all))?.is_some_and(|mut regex| regex.always_empty()))
    }
}

fn search(pattern: &str) -> Result<RegexAst, Error> {
    check_pattern(pattern)?;
    Ok(RegexAst::SearchRegex(llguidance::regex_to_lark(pattern, "dw")))
}

/// `None` if it is too intricate to analyse.
fn compile(regex: &RegexAst) -> Result<Option<Regex>, Error> {
    let mut builder = RegexBuilder::new();
    let expression =
        builder.mk(regex).map_err(|error| Error::constraint(format!("a pattern is not valid: {error}")))?;
    Ok(builder.into_regex_limited(expression, FUEL).ok())
}

/// Compiles each pattern once, however many strings are held against it.
#[derive(Default)]
pub(super) struct Patterns(FxHashMap<String, Regex>);

impl Patterns {
    pub fn finds(&mut self, pattern: &str, text: &str) -> Result<bool, Error> {
        let too_intricate = || Error::constraint(format!("the pattern {pattern:?} is too intricate"));
        if looks_ahead(pattern) {
            return fancy_regex::Regex::new(pattern)
                .and_then(|regex| regex.is_match(text))
                .map_err(|_| too_intricate());
        }
        if !self.0.contains_key(pattern) {
            self.0.insert(pattern.into(), compile(&search(pattern)?)?.ok_or_else(too_intricate)?);
        }
        Ok(self.0.get_mut(pattern).is_some_and(|regex| regex.is_match(text)))
    }

    /// Whether `text` has the length and the patterns of `wanted`.
    pub fn admits(&mut self, wanted: &Text, text: &str) -> Result<bool, Error> {
        for pattern in &wanted.patterns {
            if !self.finds(pattern, text)? {
                return Ok(false);
            }
        }
        Ok((wanted.shortest..=wanted.longest).contains(&text.chars().count()))
    }
}

/// A pattern for every string but `names`: one that stops short of a name, or leaves them all at some character.
pub(super) fn none_of(names: &[&str]) -> String {
    let escaped = |character: char| format!("\\x{{{:x}}}", u32::from(character));
    let mut followers: BTreeMap<&str, BTreeSet<char>> = names.iter().map(|&name| (name, BTreeSet::new())).collect();
    for name in names {
        for (at, character) in name.char_indices() {
            followers.entry(&name[..at]).or_default().insert(character);
        }
    }
    let names: BTreeSet<&str> = names.iter().copied().collect();
    let mut alternatives = Vec::new();
    for (start, followers) in followers {
        let spelled: String = start.chars().map(escaped).collect();
        let followers: String = followers.into_iter().map(escaped).collect();
        let other = if followers.is_empty() { "(?s:.)".into() } else { format!("[^{followers}]") };
        let may_stop = if names.contains(start) { "" } else { "?" };
        alternatives.push(format!("{spelled}(?:{other}(?s:.*)){may_stop}"));
    }
    format!("^(?:{})$", alternatives.join("|"))
}
