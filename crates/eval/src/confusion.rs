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

/// How one label has fared. Its `rows` are those for which it is right.
#[derive(serde::Serialize)]
pub(crate) struct LabelScores<'a> {
    label: &'a str,
    rows: usize,
    precision: f64,
    recall: f64,
    f1: f64,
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

    /// For the labels that were right or given at least once. A share of nothing is 0, as in scikit-learn.
    pub fn scores(&self) -> Vec<LabelScores<'_>> {
        let mut scores = Vec::new();
        for (index, (label, row)) in self.labels.iter().zip(&self.counts).enumerate() {
            let rows: usize = row.iter().sum();
            let given: usize = self.counts.iter().map(|row| row[index]).sum();
            let share = |total: usize| row[index] as f64 / total.max(1) as f64;
            if rows + given > 0 {
                let (precision, recall, f1) = (share(given), share(rows), 2.0 * share(rows + given));
                scores.push(LabelScores { label, rows, precision, recall, f1 });
            }
        }
        scores
    }

    /// Those as a table, with its header first.
    pub fn cells(&self) -> Vec<Vec<String>> {
        let cells = |LabelScores { label, rows, precision, recall, f1 }| {
            let figures = [precision, recall, f1].map(|value| format!("{value:.3}"));
            [label.into(), rows.to_string()].into_iter().chain(figures).collect()
        };
        let header = ["label", "rows", "precision", "recall", "F1"].map(String::from).into();
        [header].into_iter().chain(self.scores().into_iter().map(cells)).collect()
    }

    pub fn macro_f1(&self) -> Option<f64> {
        let scores = self.scores();
        (!scores.is_empty()).then(|| scores.iter().map(|label| label.f1).sum::<f64>() / scores.len() as f64)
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
