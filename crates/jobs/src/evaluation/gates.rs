//! The bounds and margins that set-ups have missed.

use eval::{Report, Tally};

use super::options::{Bound, Evaluation};

/// `shortfall` says how a value of the bound's metric misses it, if it does.
fn miss(tally: &Tally, bound: &Bound, shortfall: impl Fn(f64) -> Option<String>) -> Option<String> {
    let (name, key) = (tally.name(), bound.metric.key());
    match tally.value(bound.metric) {
        Some(value) => shortfall(value).map(|how| format!("{name}: {key} is {value:.4}, which is {how}")),
        None => Some(format!("{name}: these rows give no {key}")),
    }
}

/// A line for each, and for each set-up with rows that failed.
pub(super) fn shortfalls(evaluation: &Evaluation, report: &Report) -> Vec<String> {
    // Shares of the rows are not exact in binary, and a difference of two that equals the margin must pass.
    const SLACK: f64 = 1e-12;
    let failing = report.tallies().iter().filter(|tally| tally.errors() > 0);
    let mut found: Vec<_> =
        failing.map(|tally| format!("{}: {} rows failed, and count as wrong", tally.name(), tally.errors())).collect();
    let finalists: Vec<_> = report.finalists().collect();
    for tally in &finalists {
        for bound in &evaluation.min {
            found.extend(miss(tally, bound, |value| (value < bound.value).then(|| format!("below {}", bound.value))));
        }
        for bound in &evaluation.max {
            found.extend(miss(tally, bound, |value| (value > bound.value).then(|| format!("above {}", bound.value))));
        }
        for margin in &evaluation.margins {
            found.extend(miss(tally, margin, |value| {
                let first = finalists[0].value(margin.metric)?;
                let worse_by = if margin.metric.is_an_error() { value - first } else { first - value };
                let how = format!("over {} worse than the {first:.4} of {}", margin.value, finalists[0].name());
                (worse_by > margin.value + SLACK).then_some(how)
            }));
        }
    }
    found
}
