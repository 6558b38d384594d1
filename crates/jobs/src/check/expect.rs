//! What a case expects, and how an output falls short of it.

use engine::{ARITHMETIC_VERSION, Access, Record};
use regex::Regex;
use serde::Deserialize;

use crate::errors::{Context, Result, input};
use crate::notes::other_arithmetic;

const DEFAULT_TOLERANCE: f64 = 0.002;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    pub text: Option<String>,
    pub tokens: Option<Vec<u32>>,
    pub logprobs: Option<Vec<f64>>,
    /// As [`Record::values`] gives them.
    pub values: Option<Vec<f64>>,
    /// The version of the arithmetic that an update recorded those with. The first wrote none.
    pub arithmetic: Option<u32>,
    tolerance: Option<f64>,
    contains: Option<Parts>,
    regex: Option<String>,
    json: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string, or a list of strings")]
enum Parts {
    One(String),
    Many(Vec<String>),
}

impl Expect {
    pub fn is_empty(&self) -> bool {
        let has_exact = self.text.is_some() || self.tokens.is_some() || self.has_numbers();
        !has_exact && self.parts().is_empty() && self.regex.is_none() && self.json.is_none()
    }

    fn has_numbers(&self) -> bool {
        self.logprobs.is_some() || self.values.is_some()
    }

    /// What the text must contain.
    fn parts(&self) -> &[String] {
        match &self.contains {
            None => &[],
            Some(Parts::One(part)) => std::slice::from_ref(part),
            Some(Parts::Many(parts)) => parts,
        }
    }

    /// The regular expression, after checking what can be checked before a run.
    pub fn compile(&self) -> Result<Option<Regex>> {
        if !self.tolerance.is_none_or(|tolerance| tolerance >= 0.0 && self.has_numbers()) {
            refuse!("tolerance needs logprobs or values, and cannot be negative");
        }
        self.regex.as_deref().map(Regex::new).transpose().map_err(input).context(|| "expect.regex is not valid")
    }

    /// One paragraph for each expectation that is not met.
    pub fn problems(&self, record: &Record, access: &Access) -> Result<Vec<String>> {
        let update = access.observer.spelling("update");
        let text = &record.text;
        let mut problems = Vec::new();
        if self.is_empty() {
            problems
                .push(format!("the case expects nothing; add to its expect table, or record its output with {update}"));
        }
        problems.extend(self.exact_problems(record));
        let has_changed = !self.is_empty() && !problems.is_empty();
        for part in self.parts().iter().filter(|part| !text.contains(*part)) {
            problems.push(format!("{part:?} is not in the text {text:?}"));
        }
        if let Some(regex) = self.compile()?.filter(|regex| !regex.is_match(text)) {
            problems.push(format!("/{regex}/ does not match the text {text:?}"));
        }
        let answer = record.message.as_ref().map_or(text, |message| &message.content);
        match (self.json, serde_json::from_str::<serde::de::IgnoredAny>(answer)) {
            (Some(true), Err(error)) => problems.push(format!("the text {text:?} is not valid JSON: {error}")),
            (Some(false), Ok(_)) => problems.push(format!("the text {text:?} is valid JSON")),
            _ => {}
        }
        let shows_text =
            |problem: &String| problem.starts_with("the text differs") || problem.contains(&format!("{text:?}"));
        if !problems.is_empty() && !problems.iter().any(shows_text) && record.embedding.is_none() {
            problems.push(format!("the text is {text:?}"));
        }
        let is_recorded = self.arithmetic.is_some() || self.tokens.is_some() || self.has_numbers();
        let version = self.arithmetic.unwrap_or(1);
        if has_changed && is_recorded && version != ARITHMETIC_VERSION {
            let versions = other_arithmetic(version.into());
            problems.push(format!("a possible cause: the case was recorded with {versions}; {update} records it anew"));
        }
        Ok(problems)
    }

    /// Those about the text, the tokens and the numbers.
    fn exact_problems(&self, record: &Record) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(expected) = self.text.as_ref().filter(|expected| **expected != record.text) {
            problems.push(format!("the text differs (- expected, + got):\n{}", diff(expected, &record.text)));
        }
        if let Some(expected) = self.tokens.as_ref().filter(|expected| **expected != record.tokens) {
            let at = expected.iter().zip(&record.tokens).take_while(|(a, b)| a == b).count();
            problems.push(format!("the tokens differ from index {at} on:\n- {expected:?}\n+ {:?}", record.tokens));
        }
        problems.extend(self.logprobs_problem(record).into_iter().chain(self.values_problem(record)));
        problems
    }

    /// One paragraph for each thing that recording this output changes.
    pub fn changes(&self, record: &Record) -> Vec<String> {
        if self.is_empty() {
            return vec![match record.values() {
                Some(values) if record.embedding.is_some() => format!("recorded {} values", values.len()),
                Some(values) => format!("recorded the text {:?} and {} values", record.text, values.len()),
                None => format!("recorded the text {:?} and its {} tokens", record.text, record.tokens.len()),
            }];
        }
        self.exact_problems(record).into_iter().map(|problem| format!("updated, because {problem}")).collect()
    }

    pub fn logprobs_problem(&self, record: &Record) -> Option<String> {
        let got = record.logprobs.as_deref().unwrap_or_default();
        self.numbers_problem(["log-probability", "log-probabilities"], self.logprobs.as_ref()?, got)
    }

    pub fn values_problem(&self, record: &Record) -> Option<String> {
        self.numbers_problem(["value", "values"], self.values.as_ref()?, &record.values().unwrap_or_default())
    }

    fn numbers_problem(&self, [one, many]: [&str; 2], expected: &[f64], got: &[f32]) -> Option<String> {
        let tolerance = self.tolerance.unwrap_or(DEFAULT_TOLERANCE);
        if expected.len() != got.len() {
            return Some(format!("there are {} {many}, not {}", got.len(), expected.len()));
        }
        let is_close = |at: &usize| f64::from(expected[*at] as f32 - got[*at]).abs() <= tolerance;
        let at = (0..got.len()).find(|at| !is_close(at))?;
        Some(format!("the {one} at index {at} is {}, not {} within {tolerance}", got[at], expected[at]))
    }
}

/// Quoted lines, so that a difference in white space shows.
fn diff(expected: &str, got: &str) -> String {
    let changes = similar::TextDiff::from_lines(expected, got);
    changes
        .iter_all_changes()
        .map(|change| format!("{} {:?}", change.tag(), change.value()))
        .collect::<Vec<_>>()
        .join("\n")
}
