//! The report as one page, with no script and nothing to fetch. `report.html` lays it out, and escapes every value.

use std::io;

use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;
use serde_json::{Value, json};

use crate::comparison::{Change, Comparison};
use crate::confusion::Confusion;
use crate::report::best_of;
use crate::{Answer, Metric, Report, Tally, chart};

const MAX_LABELS_IN_MATRIX: usize = 40;
const MAX_MISTAKES: usize = 100;
const MAX_ERRORS: usize = 20;

/// What it takes to make a report again.
#[derive(Serialize)]
pub struct Provenance {
    /// The command line, if there was one.
    pub command: Option<String>,
    /// The files that were read.
    pub files: Vec<InputFile>,
}

/// One of those files.
#[derive(Serialize)]
pub struct InputFile {
    /// As it was named.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// Its XXH3, as `xxhsum -H3` prints it.
    pub hash: String,
}

/// The wrong answers of `tally`: the surest first, and of those without a probability, the furthest from the right one.
fn surest_mistakes(tally: &Tally) -> io::Result<Vec<Answer>> {
    let loss = |answer: &Answer| answer.loss.map_or(0.0, |loss| loss.total / loss.tokens.max(1) as f32);
    let mut mistakes: Vec<Answer> = Vec::new();
    for (answer, marks) in tally.answers()?.zip(&tally.marks).filter(|_| Metric::Accuracy.applies(tally.kind)) {
        let answer = answer?;
        if !marks.is_right && answer.error.is_none() {
            let place =
                mistakes.partition_point(|other| (other.confidence, loss(other)) >= (answer.confidence, loss(&answer)));
            mistakes.insert(place, answer);
            mistakes.truncate(MAX_MISTAKES);
        }
    }
    Ok(mistakes)
}

/// The report as HTML. `title` names the rows.
pub fn html(report: &Report, title: &str, provenance: &Provenance) -> io::Result<String> {
    let runs = report.tallies.chunk_by(|a, b| a.name.run == b.name.run).filter(|run| run.len() > 1);
    let describe_run = |run: &[Tally]| {
        let curves = [run[0].kind.headline(), Metric::Chrf, Metric::Loss].map(|metric| chart::curve(run, metric));
        Some(json!({"name": run[0].name.run.as_ref()?, "curves": Vec::from_iter(curves.into_iter().flatten())}))
    };
    let compare = |(index, comparison): &(usize, Comparison)| describe_comparison(comparison, &report.tallies[*index]);
    let best = &report.tallies[best_of(&report.tallies)];
    let values = json!({
        "provenance": provenance,
        "best": {"name": best.name(), "mistakes": surest_mistakes(best)?},
        "title": title,
        "summary": report.cells(),
        "baseline": {"index": report.baseline, "name": report.tallies[report.baseline].name(), "title": report.baseline_title()},
        "runs": Vec::from_iter(runs.filter_map(describe_run)),
        "setups": report.tallies.iter().map(describe_setup).collect::<io::Result<Vec<_>>>()?,
        "comparisons": Vec::from_iter(report.comparisons.iter().map(compare)),
    });
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment.render_named_str("report.html", include_str!("report.html"), values).map_err(io::Error::other)
}

fn describe_comparison(comparison: &Comparison, other: &Tally) -> Value {
    let intervals = comparison.intervals.iter().map(|(metric, interval)| {
        json!({"metric": metric.title(), "interval": interval.show(), "verdict": interval.verdict(*metric)})
    });
    let describe = |Change { before, after, was_right, is_right }: &Change| json!({"id": text::json::to_text(&after.id), "before": before, "after": after, "was_right": was_right, "is_right": is_right});
    json!({
        "name": other.name(),
        "is_checkpoint": other.name.run.is_some(),
        "intervals": Vec::from_iter(intervals),
        "changed": comparison.changed,
        "fixed": comparison.fixed,
        "broken": comparison.broken,
        "changes": Vec::from_iter(comparison.changes.iter().map(describe)),
    })
}

fn describe_setup(tally: &Tally) -> io::Result<Value> {
    let mut failures = Vec::new();
    let mut answers = tally.answers()?;
    while failures.len() < tally.errors.min(MAX_ERRORS)
        && let Some(answer) = answers.next().transpose()?
    {
        failures.extend(answer.error.map(|error| json!([text::json::to_text(&answer.id), error])));
    }
    let confusion = tally.confusion.as_ref();
    let matrix = confusion.filter(|confusion| confusion.labels.len() <= MAX_LABELS_IN_MATRIX).map(describe_matrix);
    let mistakes = confusion.filter(|_| matrix.is_none()).map_or(Vec::new(), Confusion::mistakes);
    Ok(json!({
        "name": tally.name(),
        "is_checkpoint": tally.name.run.is_some(),
        "rows": tally.marks.len(),
        "right": tally.marks.iter().filter(|marks| marks.is_right).count(),
        "errors": tally.errors,
        "cut_off": tally.cut_off,
        "first_prompt": tally.first_prompt,
        "tables": Vec::from_iter(confusion.map(Confusion::cells).into_iter().chain([tally.cells_of_groups()])),
        "matrix": matrix,
        "mistakes": mistakes[..mistakes.len().min(MAX_MISTAKES)],
        "fields": Vec::from_iter(tally.json.accuracies().map(|(path, accuracy)| json!([path, format!("{accuracy:.3}")]))),
        "failures": failures,
    }))
}

fn describe_matrix(Confusion { labels, counts }: &Confusion) -> Value {
    let has_unlabelled = counts.iter().any(|row| row[labels.len()] > 0);
    let columns = Vec::from_iter(labels.iter().map(String::as_str).chain(has_unlabelled.then_some("no label")));
    json!({"counts": Vec::from_iter(counts.iter().map(|row| &row[..columns.len()])), "columns": columns})
}
