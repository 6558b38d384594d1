//! The labels that some right answers have.

use std::collections::BTreeMap;

use unicode_normalization::UnicodeNormalization;

use crate::comparable;

/// Collects labels, and notices two that are probably one.
#[derive(Default)]
pub struct Labels {
    /// Under their plainest spelling.
    found: BTreeMap<String, String>,
}

impl Labels {
    /// More than this many different answers are no labels.
    pub const MAX: usize = 1000;

    /// Takes a right answer. The error says why it cannot be a label beside the others.
    pub fn add(&mut self, answer: &str) -> Result<(), String> {
        let label = answer.trim();
        let folded = label.nfkc().collect::<String>().to_lowercase();
        let plainest = folded.trim_end_matches('.').split_whitespace().collect::<Vec<_>>().join(" ");
        let known = self.found.entry(plainest).or_insert_with(|| label.into());
        if comparable(known) != comparable(label) {
            let [label, known] = [label, known].map(str::escape_default);
            return Err(format!(
                "\"{label}\" and \"{known}\" could be one label or two; spell them alike, or list both"
            ));
        }
        if self.found.len() > Self::MAX {
            return Err(format!("the right answers have over {} values, so they are no labels", Self::MAX));
        }
        Ok(())
    }

    /// In alphabetical order.
    pub fn into_list(self) -> Vec<String> {
        self.found.into_values().collect()
    }
}
