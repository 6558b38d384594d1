//! A set-up's figures for each value that a column has.

use serde_json::{Value, json};

use crate::tally::{Marks, mean_loss};
use crate::{Metric, Tally};

impl Tally {
    /// The figures that need only what is kept of each row.
    fn metrics_of_groups(&self) -> Vec<Metric> {
        let metrics = [Some(Metric::Accuracy), self.kind.mean_of_rows(), Some(Metric::Loss)];
        metrics.into_iter().flatten().filter(|&metric| self.value(metric).is_some()).collect()
    }

    fn value_of_rows(&self, metric: Metric, rows: &[usize]) -> Option<f64> {
        let marks = rows.iter().map(|&row| &self.marks[row]);
        let of_row = |marks: &Marks| match metric {
            Metric::Accuracy => Some(f64::from(marks.is_right)),
            _ => marks.score.map(f64::from),
        };
        if metric == Metric::Loss {
            return mean_loss(marks.map(|marks| marks.loss));
        }
        let values: Vec<_> = marks.filter_map(of_row).collect();
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }

    /// As a table, with its header first.
    pub(crate) fn cells_of_groups(&self) -> Vec<Vec<String>> {
        let metrics = self.metrics_of_groups();
        let header = ["group", "rows"].into_iter().chain(metrics.iter().map(|metric| metric.title()));
        let cells = |(name, rows): (&String, &Vec<usize>)| {
            let figures = metrics.iter().map(|&metric| metric.show(self.value_of_rows(metric, rows)));
            [name.clone(), rows.len().to_string()].into_iter().chain(figures).collect()
        };
        [header.map(String::from).collect()].into_iter().chain(self.groups.iter().map(cells)).collect()
    }

    /// For programs; null if its rows have no groups.
    pub(crate) fn groups_as_json(&self) -> Value {
        let metrics = self.metrics_of_groups();
        let describe = |(name, rows): (&String, &Vec<usize>)| {
            let mut entry = json!({"group": name, "rows": rows.len()});
            metrics.iter().for_each(|&metric| entry[metric.key()] = self.value_of_rows(metric, rows).into());
            entry
        };
        if self.groups.is_empty() { Value::Null } else { self.groups.iter().map(describe).collect() }
    }
}
