//! What one set-up made of one row.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::calls::Call;

/// The form in which answers are compared: without white space at the ends, and with Unicode's composed characters.
pub fn comparable(text: &str) -> String {
    text.trim().nfc().collect()
}

/// What one set-up made of one row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// The row's.
    pub id: Value,
    /// What the model was asked, for people to read.
    pub prompt: String,
    /// The right answer. `None` if the row failed before it was found.
    pub expected: Option<String>,
    /// The model's answer.
    pub text: String,
    /// The calls of tools that the right answer has.
    #[serde(skip)]
    pub expected_calls: Vec<Call>,
    /// Those that the model has made.
    #[serde(skip)]
    pub calls: Vec<Call>,
    /// What a head has given, if its text does not say all.
    #[serde(skip)]
    pub finding: Option<Finding>,
    /// The row's value in the column that the figures are grouped by.
    #[serde(skip)]
    pub group: Option<String>,
    /// The probability that the model gave its own answer, if that is a label.
    pub confidence: Option<f32>,
    /// Why the row failed. It then counts as wrong.
    pub error: Option<String>,
    /// On the right answer, if that was scored.
    pub loss: Option<Loss>,
    /// Whether a limit on its length ended the model's answer.
    pub is_cut_off: bool,
    /// The tokens of the prompt and of the answer.
    pub tokens: usize,
}

/// What is judged of an answer that is not one text or one label.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each has what was given, and what is right")]
pub enum Finding {
    /// Labels or entities.
    Set { given: BTreeSet<String>, expected: BTreeSet<String> },
    /// A score. Those of one `query` are also a ranking.
    Number { given: f64, expected: f64, query: Option<u64> },
    /// For each right passage, how many others the search has put before it.
    Ranks(Vec<usize>),
}

/// Minus the log-probability of some tokens.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Loss {
    /// The sum over them.
    pub total: f32,
    /// Their number.
    pub tokens: u32,
}
