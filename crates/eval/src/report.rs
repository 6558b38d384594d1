//! All set-ups' figures, and each one's comparison with the baseline.

use std::io;

use serde_json::{Map, Value, json};

use crate::comparison::{Change, Comparison};
use crate::{Metric, Tally};

/// The result of an evaluation.
pub struct Report {
    pub(crate) tallies: Vec<Tally>,
    /// The index of the set-up that the others are compared with.
    pub(crate) baseline: usize,
    /// With the index of each other one.
    pub(crate) comparisons: Vec<(usize, Comparison)>,
}

/// The index of the one with the best main figure, and of those with the lowest loss.
pub(crate) fn best_of(tallies: &[Tally]) -> usize {
    let badness = |index: &usize| {
        let tally = &tallies[*index];
        let signed = |metric: Metric| Some(if metric.is_an_error() { 1.0 } else { -1.0 } * tally.value(metric)?);
        [tallies[0].kind.headline(), Metric::Loss].map(|metric| signed(metric).unwrap_or(f64::MAX))
    };
    (0..tallies.len()).min_by(|a, b| badness(a).partial_cmp(&badness(b)).unwrap_or(a.cmp(b))).unwrap_or(0)
}

impl Report {
    /// Compares set-ups that have answered the same rows. The baseline is the first, or if that is a checkpoint, the
    /// best of its run by the main figure of its answers, and of those the one with the lowest loss.
    pub fn new(mut tallies: Vec<Tally>) -> io::Result<Self> {
        for tally in &mut tallies {
            tally.close()?;
        }
        let run = tallies.first().and_then(|first| first.name.run.as_ref());
        let of_run = tallies.iter().take_while(|tally| run.is_some() && tally.name.run.as_ref() == run).count();
        let baseline = best_of(&tallies[..of_run]);
        let mut comparisons = Vec::new();
        for index in (0..tallies.len()).filter(|&index| index != baseline) {
            comparisons.push((index, Comparison::new(&tallies[baseline], &tallies[index])?));
        }
        Ok(Self { tallies, baseline, comparisons })
    }

    /// Each set-up, in order.
    pub fn tallies(&self) -> &[Tally] {
        &self.tallies
    }

    /// The same, but of each training run only its best checkpoint.
    pub fn finalists(&self) -> impl Iterator<Item = &Tally> {
        let runs = self.tallies.chunk_by(|a, b| a.name.run.is_some() && a.name.run == b.name.run);
        runs.map(|run| &run[best_of(run)])
    }

    /// The metrics that any set-up has.
    pub(crate) fn metrics(&self) -> Vec<Metric> {
        let is_known = |metric: &Metric| self.tallies.iter().any(|tally| tally.value(*metric).is_some());
        // Without JSON, the exact matches are the accuracy.
        let is_repeat = |metric: &Metric| *metric == Metric::ExactMatch && !is_known(&Metric::JsonValid);
        Metric::ALL.into_iter().filter(|metric| is_known(metric) && !is_repeat(metric)).collect()
    }

    /// The main table, with its header first.
    pub(crate) fn cells(&self) -> Vec<Vec<String>> {
        let metrics = self.metrics();
        let titles = metrics.iter().map(|metric| metric.title());
        let mut rows =
            vec![["set-up", "rows", "failed"].into_iter().chain(titles).chain(["rows/s"]).map(String::from).collect()];
        for tally in &self.tallies {
            let mut row = vec![tally.name().into(), tally.marks.len().to_string(), tally.errors.to_string()];
            row.extend(metrics.iter().map(|&metric| metric.show(tally.value(metric))));
            row.push(tally.rate(tally.marks.len()).map_or("-".into(), |rate| format!("{rate:.1}")));
            rows.push(row);
        }
        rows
    }

    /// What the baseline is, for a heading.
    pub(crate) fn baseline_title(&self) -> String {
        let name = &self.tallies[self.baseline].name;
        format!("{}{}", name.text, if name.run.is_some() { ", the best checkpoint" } else { "" })
    }

    /// All of it, for programs.
    pub fn to_json(&self) -> Value {
        let setups: Vec<_> = self.tallies.iter().map(describe_setup).collect();
        let mut comparisons = Vec::new();
        for (index, comparison) in &self.comparisons {
            let mut entry =
                json!({"setup": self.tallies[*index].name(), "baseline": self.tallies[self.baseline].name()});
            for (metric, interval) in &comparison.intervals {
                entry[metric.key()] = json!(interval);
            }
            entry["fixed"] = comparison.fixed.into();
            entry["broken"] = comparison.broken.into();
            entry["changed"] = comparison.changed.into();
            entry["changed_rows"] = comparison.changes.iter().map(describe_change).collect();
            comparisons.push(entry);
        }
        json!({"setups": setups, "comparisons": comparisons})
    }
}

fn describe_setup(tally: &Tally) -> Value {
    let mut entry =
        json!({"name": tally.name(), "step": tally.name.step, "rows": tally.marks.len(), "errors": tally.errors});
    for metric in Metric::ALL {
        entry[metric.key()] = tally.value(metric).into();
    }
    let fields = || Map::from_iter(tally.json.accuracies().map(|(path, accuracy)| (path.into(), accuracy.into())));
    entry["fields"] = tally.json.valid.value().map(|_| fields()).into();
    entry["labels"] = json!(tally.confusion.as_ref().map(|confusion| &confusion.labels));
    entry["confusions"] = json!(tally.confusion.as_ref().map(|confusion| confusion.mistakes()));
    entry["per_label"] = json!(tally.confusion.as_ref().map(|confusion| confusion.scores()));
    entry["groups"] = tally.groups_as_json();
    entry["first_prompt"] = json!(tally.first_prompt);
    entry["cut_off"] = tally.cut_off.into();
    entry["seconds"] = tally.time.map(|time| time.as_secs_f64()).into();
    entry["rows_per_second"] = tally.rate(tally.marks.len()).into();
    entry["tokens_per_second"] = tally.rate(tally.tokens).into();
    entry
}

fn describe_change(change: &Change) -> Value {
    let [before, after] = [&change.before, &change.after].map(|answer| answer.error.is_none().then_some(&answer.text));
    json!({"id": change.after.id, "expected": change.after.expected, "before": before, "after": after})
}
