//! Which labels were given for which.

use std::cmp::Reverse;

pub(crate) struct Confusion {
    pub labels: Vec<String>,
    /// A row for each right label, and a column for each given one. The last column is for rows that got no label.
    pub counts: Vec<Vec<usize>>,
}

/// Rows that got one label and should have had another.
#[derive(serde::Serialize)]
pub(crate) struct Mistake<'a> {
    pub expected: &'a str,
    /// `None` if they failed, or got a text that is no label.
    pub given: Option<&'a str>,
    pub rows: usize,
}

impl Confusion {
    pub fn new(labels: &[String]) -> Self {
        let labels: Vec<String> = labels.iter().map(|label| crate::comparable(label)).collect();
        Self { counts: vec![vec![0; labels.len() + 1]; labels.len()], labels }
    }

    pub fn add(&mut self, given: &str, expected: &str) {
        let index_of = |text: &str| self.labels.iter().position(|label| label == text);
        let column = index_of(given).unwrap_or(self.labels.len());
        if let Some(row) = index_of(expected) {
            self.counts[row][column] += 1;
        }
    }

    /// Over the labels that were right or given at least once.
    pub fn macro_f1(&self) -> Option<f64> {
        let mut scores = Vec::new();
        for (label, row) in self.counts.iter().enumerate() {
            let expected: usize = row.iter().sum();
            let given: usize = self.counts.iter().map(|row| row[label]).sum();
            if expected + given > 0 {
                scores.push(2.0 * row[label] as f64 / (expected + given) as f64);
            }
        }
        (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64)
    }

    /// The most frequent first.
    pub fn mistakes(&self) -> Vec<Mistake<'_>> {
        let mut mistakes = Vec::new();
        for (right, row) in self.counts.iter().enumerate() {
            for (given, &rows) in row.iter().enumerate().filter(|&(given, &rows)| given != right && rows > 0) {
                mistakes.push(Mistake {
                    expected: &self.labels[right],
                    given: self.labels.get(given).map(String::as_str),
                    rows,
                });
            }
        }
        mistakes.sort_by_key(|mistake| Reverse(mistake.rows));
        mistakes
    }
}
