//! The report as one page, with no script and nothing to fetch. Every text of a user's goes through `escape`.

use std::io::{self, Write};

use quick_xml::escape::escape;
use serde_json::Value;

use crate::comparison::Comparison;
use crate::confusion::Confusion;
use crate::{Answer, Metric, Report, Tally, chart};

const MAX_LABELS_IN_MATRIX: usize = 40;
const MAX_MISTAKES: usize = 100;
const MAX_ERRORS: usize = 20;

/// Writes the report as HTML. `title` names the rows.
pub fn write_html(out: &mut dyn Write, report: &Report, title: &str) -> io::Result<()> {
    let title = escape(title);
    writeln!(out, r#"<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">"#)?;
    writeln!(
        out,
        r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#
    )?;
    writeln!(out, r#"<meta name="viewport" content="width=device-width"><title>Evaluation on {title}</title>"#)?;
    writeln!(out, "<style>\n{}</style></head><body><h1>Evaluation on {title}</h1>", include_str!("report.css"))?;
    write_summary(out, report)?;
    write_curves(out, report)?;
    writeln!(out, "<h2>Each set-up</h2>")?;
    for (index, tally) in report.tallies.iter().enumerate() {
        let state = if index == report.baseline || tally.name.run.is_none() { " open" } else { "" };
        writeln!(out, "<details{state}><summary>{}</summary>", escape(tally.name()))?;
        write_details(out, tally)?;
        writeln!(out, "</details>")?;
    }
    if !report.comparisons.is_empty() {
        writeln!(out, "<h2>Compared with {}</h2>", escape(report.baseline_title()))?;
        writeln!(out, r#"<p class="note">Each difference has its paired 95% confidence interval.</p>"#)?;
    }
    for (index, comparison) in &report.comparisons {
        write_comparison(out, comparison, &report.tallies[report.baseline], &report.tallies[*index])?;
    }
    writeln!(out, "</body></html>")
}

/// The cells of a row of a table.
fn cells<T: AsRef<str>>(tag: &str, texts: impl IntoIterator<Item = T>) -> String {
    texts.into_iter().map(|text| format!("<{tag}>{}</{tag}>", escape(text.as_ref()))).collect()
}

fn write_summary(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let rows = report.cells();
    writeln!(out, r#"<div class="wide"><table><tr>{}</tr>"#, cells("th", &rows[0]))?;
    for (index, row) in rows[1..].iter().enumerate() {
        let class = if index == report.baseline { r#" class="baseline""# } else { "" };
        writeln!(out, "<tr{class}>{}</tr>", cells("td", row))?;
    }
    writeln!(out, "</table></div>")
}

fn write_curves(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let all: Vec<_> = report.tallies.iter().collect();
    for checkpoints in all.chunk_by(|a, b| a.name.run == b.name.run).filter(|checkpoints| checkpoints.len() > 1) {
        let Some(run) = &checkpoints[0].name.run else { continue };
        writeln!(out, "<h2>Checkpoints of {}</h2>", escape(run))?;
        for metric in [Metric::Accuracy, Metric::Chrf, Metric::Loss] {
            writeln!(out, "{}", chart::curve(checkpoints, metric).unwrap_or_default())?;
        }
    }
    Ok(())
}

fn id_of(answer: &Answer) -> String {
    match &answer.id {
        Value::String(id) => id.clone(),
        other => other.to_string(),
    }
}

fn write_comparison(out: &mut dyn Write, comparison: &Comparison, baseline: &Tally, other: &Tally) -> io::Result<()> {
    writeln!(out, r#"<h3>{}</h3><table class="left">"#, escape(other.name()))?;
    for (metric, interval) in &comparison.intervals {
        let verdict = interval.verdict(*metric);
        let class = if verdict.contains(' ') { "note" } else { verdict };
        writeln!(
            out,
            r#"<tr>{}<td class="{class}">{verdict}</td></tr>"#,
            cells("td", [metric.title(), &interval.show()])
        )?;
    }
    let Comparison { changed, fixed, broken, changes, .. } = comparison;
    let state = if other.name.run.is_none() { " open" } else { "" };
    let shown = if changes.len() < *changed { format!("; {} are shown", changes.len()) } else { String::new() };
    writeln!(
        out,
        "</table><details{state}><summary>{changed} rows changed: {fixed} fixed, {broken} broken{shown}</summary>"
    )?;
    if !changes.is_empty() {
        let titles = ["id", "prompt", "right answer", baseline.name(), other.name()];
        writeln!(out, r#"<table class="rows left"><tr>{}</tr>"#, cells("th", titles))?;
        for change in changes {
            let row = &change.after;
            write!(
                out,
                "<tr>{}",
                cells("td", [&id_of(row), &row.prompt, row.expected.as_deref().unwrap_or_default()])
            )?;
            for (answer, is_right) in [(&change.before, change.was_right), (&change.after, change.is_right)] {
                let text = answer.error.as_ref().map_or(answer.text.clone(), |error| format!("failed: {error}"));
                let (class, mark) = if is_right { ("better", '✓') } else { ("worse", '✗') };
                write!(out, r#"<td class="{class}">{mark} {}</td>"#, escape(text))?;
            }
            writeln!(out, "</tr>")?;
        }
        writeln!(out, "</table>")?;
    }
    writeln!(out, "</details>")
}

fn write_details(out: &mut dyn Write, tally: &Tally) -> io::Result<()> {
    let right = tally.marks.iter().filter(|marks| marks.is_right).count();
    let counts = format!("{right} of {} rows are right, and {} failed.", tally.marks.len(), tally.errors);
    let cut_off = if tally.cut_off > 0 { format!(" {} answers were cut off.", tally.cut_off) } else { String::new() };
    writeln!(out, "<p>{counts}{cut_off}</p>")?;
    match &tally.confusion {
        Some(confusion) if confusion.labels.len() <= MAX_LABELS_IN_MATRIX => write_matrix(out, confusion)?,
        Some(confusion) => {
            writeln!(out, r#"<table class="left"><tr>{}</tr>"#, cells("th", ["right label", "given", "rows"]))?;
            for mistake in confusion.mistakes().iter().take(MAX_MISTAKES) {
                let texts = [mistake.expected, mistake.given.unwrap_or("no label"), &mistake.rows.to_string()];
                writeln!(out, "<tr>{}</tr>", cells("td", texts))?;
            }
            writeln!(out, "</table>")?;
        }
        None => {}
    }
    if tally.json.accuracies().next().is_some() {
        writeln!(out, "<table><tr>{}</tr>", cells("th", ["field", "accuracy"]))?;
        for (path, accuracy) in tally.json.accuracies() {
            writeln!(out, "<tr>{}</tr>", cells("td", [path, &format!("{accuracy:.3}")]))?;
        }
        writeln!(out, "</table>")?;
    }
    if tally.errors > 0 {
        writeln!(out, r#"<table class="left"><tr>{}</tr>"#, cells("th", ["id", "error"]))?;
        let failed = tally.answers()?.filter(|answer| !answer.as_ref().is_ok_and(|answer| answer.error.is_none()));
        for answer in failed.take(MAX_ERRORS) {
            let answer = answer?;
            writeln!(out, "<tr>{}</tr>", cells("td", [id_of(&answer), answer.error.unwrap_or_default()]))?;
        }
        writeln!(out, "</table>")?;
    }
    Ok(())
}

fn write_matrix(out: &mut dyn Write, confusion: &Confusion) -> io::Result<()> {
    let labels = &confusion.labels;
    let has_unlabelled = confusion.counts.iter().any(|row| row[labels.len()] > 0);
    let columns: Vec<_> = labels.iter().map(String::as_str).chain(has_unlabelled.then_some("no label")).collect();
    writeln!(
        out,
        r#"<p class="note">Confusion matrix: a row for each right label, and a column for each given one.</p>"#
    )?;
    writeln!(out, r#"<div class="wide"><table class="matrix"><tr><th></th>{}</tr>"#, cells("th", &columns))?;
    for (right, row) in confusion.counts.iter().enumerate() {
        write!(out, "<tr>{}", cells("th", [&labels[right]]))?;
        let rows: usize = row.iter().sum();
        for (given, &count) in row.iter().enumerate().take(columns.len()) {
            let colour = if given == right { "26 127 55" } else { "207 34 46" };
            let strength = 0.1 + 0.5 * count as f64 / rows as f64;
            match count {
                0 => write!(out, "<td></td>")?,
                _ => write!(out, r#"<td style="background: rgb({colour} / {strength:.2})">{count}</td>"#)?,
            }
        }
        writeln!(out, "</tr>")?;
    }
    writeln!(out, "</table></div>")
}
