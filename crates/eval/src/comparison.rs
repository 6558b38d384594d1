//! Two set-ups on the same rows: their differences with 95% confidence intervals, and the rows that changed.
//!
//! The intervals are paired. Both set-ups find the same rows hard, so a difference is known far better than either figure.

use std::io;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::tally::{Marks, mean_loss};
use crate::{Answer, Loss, Metric, Tally};

/// The 97.5th percentile of the normal distribution.
const Z: f64 = 1.959_963_984_540_054;
const CHANGED_ROWS_KEPT: usize = 200;

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Interval {
    pub difference: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub fn show(&self) -> String {
        format!("{:+.3} ({:+.3} to {:+.3})", self.difference, self.low, self.high)
    }

    pub fn verdict(&self, metric: Metric) -> &'static str {
        if self.low == 0.0 && self.high == 0.0 {
            "the same"
        } else if self.low <= 0.0 && 0.0 <= self.high {
            "could be noise"
        } else if (self.difference > 0.0) != metric.is_an_error() {
            "better"
        } else {
            "worse"
        }
    }
}

/// A row to which the two set-ups gave different answers.
pub(crate) struct Change {
    pub before: Answer,
    pub after: Answer,
    pub was_right: bool,
    pub is_right: bool,
}

pub(crate) struct Comparison {
    pub intervals: Vec<(Metric, Interval)>,
    /// The rows that became right, those that became wrong, and all whose answers differ.
    pub fixed: usize,
    pub broken: usize,
    pub changed: usize,
    /// The first of those, with the broken and the fixed ones before the rest.
    pub changes: Vec<Change>,
}

impl Comparison {
    pub fn new(baseline: &Tally, other: &Tally) -> io::Result<Self> {
        let pairs = || baseline.marks.iter().zip(&other.marks);
        let fixed = pairs().filter(|(before, after)| after.is_right && !before.is_right).count();
        let broken = pairs().filter(|(before, after)| before.is_right && !after.is_right).count();
        let mut intervals = vec![(Metric::Accuracy, of_shares(fixed, broken, pairs().count()))];
        if let Some(metric) = baseline.kind.mean_of_rows() {
            let differences =
                pairs().filter_map(|(before, after)| Some(f64::from(after.score?) - f64::from(before.score?)));
            intervals.extend(of_mean(differences).map(|interval| (metric, interval)));
        }
        intervals.retain(|(metric, _)| metric.applies(baseline.kind) && metric.applies(other.kind));
        intervals.extend(of_losses(pairs()).map(|interval| (Metric::Loss, interval)));

        let mut changed = 0;
        let mut by_kind: [Vec<Change>; 3] = Default::default();
        for ((before, after), (marks_before, marks_after)) in baseline.answers()?.zip(other.answers()?).zip(pairs()) {
            let change = Change {
                before: before?,
                after: after?,
                was_right: marks_before.is_right,
                is_right: marks_after.is_right,
            };
            let Change { before, after, was_right, is_right } = &change;
            if before.text.trim() == after.text.trim() && before.error.is_some() == after.error.is_some() {
                continue;
            }
            changed += 1;
            let kind = if was_right == is_right { 2 } else { usize::from(*is_right) };
            if by_kind[kind].len() < CHANGED_ROWS_KEPT {
                by_kind[kind].push(change);
            }
        }
        Ok(Self { intervals, fixed, broken, changed, changes: by_kind.into_iter().flatten().collect() })
    }
}

/// Agresti and Min's interval (2005): half a row is added to each of the four outcomes, so that few rows and few changes
/// do not pass for certainty.
fn of_shares(fixed: usize, broken: usize, rows: usize) -> Interval {
    let net = fixed as f64 - broken as f64;
    let padded_rows = rows as f64 + 2.0;
    let spread = Z * ((fixed + broken + 1) as f64 - net * net / padded_rows).sqrt() / padded_rows;
    let centre = net / padded_rows;
    Interval { difference: net / rows as f64, low: (centre - spread).max(-1.0), high: (centre + spread).min(1.0) }
}

/// Student's interval. One row gives none.
fn of_mean(differences: impl Iterator<Item = f64> + Clone) -> Option<Interval> {
    let rows = differences.clone().count();
    let freedom = rows.checked_sub(1).filter(|&freedom| freedom > 0)?;
    let mean = differences.clone().sum::<f64>() / rows as f64;
    let variance = differences.map(|difference| (difference - mean).powi(2)).sum::<f64>() / freedom as f64;
    let spread = student_quantile(freedom) * (variance / rows as f64).sqrt();
    Some(Interval { difference: mean, low: mean - spread, high: mean + spread })
}

/// The 97.5th percentile of Student's distribution. It is rounded, so that the system's logarithm cannot show in it.
fn student_quantile(freedom: usize) -> f64 {
    // Beyond this it no longer moves, and the search for it gets slow.
    const MOST_FREEDOM: usize = 100_000;
    let distribution = StudentsT::new(0.0, 1.0, freedom.min(MOST_FREEDOM) as f64).expect("the freedom is above 0");
    (distribution.inverse_cdf(0.975) * 1e8).round() / 1e8
}

/// A loss is a ratio of two sums, so each row counts by how far it moves that ratio (the delta method).
fn of_losses<'a>(pairs: impl Iterator<Item = (&'a Marks, &'a Marks)> + Clone) -> Option<Interval> {
    let scored = pairs.map(|(before, after)| (before.loss, after.loss));
    let scored = scored.filter(|(before, after)| before.tokens > 0 && after.tokens > 0);
    let before = influence(scored.clone().map(|(before, _)| before))?;
    let after = influence(scored.clone().map(|(_, after)| after))?;
    of_mean(scored.map(|(loss_before, loss_after)| after(loss_after) - before(loss_before)))
}

/// A function of a row whose mean over `losses` is their loss for each token.
fn influence(losses: impl Iterator<Item = Loss> + Clone) -> Option<impl Fn(Loss) -> f64> {
    let mean = mean_loss(losses.clone())?;
    let usual_tokens = losses.clone().map(|loss| f64::from(loss.tokens)).sum::<f64>() / losses.count() as f64;
    Some(move |loss: Loss| mean + (f64::from(loss.total) - mean * f64::from(loss.tokens)) / usual_tokens)
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantiles_are_those_of_the_tables() {
        let quantiles =
            [1, 5, 30, 1000, 50_000_000].map(|freedom| (super::student_quantile(freedom) * 1e4).round() / 1e4);
        assert_eq!(quantiles, [12.7062, 2.5706, 2.0423, 1.9623, 1.96]);
    }
}
