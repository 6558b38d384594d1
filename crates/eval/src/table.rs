//! The report as text for a terminal.

use crate::comparison::Change;
use crate::{Answer, Report, Tally};

const MISTAKES_SHOWN: usize = 5;
/// With more than this, only the page and the JSON have each label's figures.
const MAX_LABELS_SHOWN: usize = 20;
const CHANGES_SHOWN: usize = 3;
const MAX_QUOTED_CHARACTERS: usize = 28;

/// The report for people, without a final line end.
pub fn table(report: &Report) -> String {
    let mut lines = aligned(&report.cells());
    for tally in report.tallies.iter().filter(|tally| tally.cut_off > 0) {
        lines.push(format!("{}: a limit on their length cut off {} answers", tally.name(), tally.cut_off));
    }
    if !report.comparisons.is_empty() {
        lines.push(format!("\nCompared with {} (95% intervals):", report.baseline_title()));
    }
    for (index, comparison) in &report.comparisons {
        let tally = &report.tallies[*index];
        let counts =
            format!("{} changed, {} fixed, {} broken", comparison.changed, comparison.fixed, comparison.broken);
        lines.push(format!("  {}: {counts}", tally.name()));
        for (metric, interval) in &comparison.intervals {
            lines.push(format!("    {:<9}{}  {}", metric.title(), interval.show(), interval.verdict(*metric)));
        }
        // A run has many checkpoints, and the page has their rows.
        if tally.name.run.is_none() {
            lines.extend(comparison.changes.iter().take(CHANGES_SHOWN).map(show_change));
        }
    }
    for (index, tally) in report.tallies.iter().enumerate() {
        if index == report.baseline || tally.name.run.is_none() {
            lines.extend(details(tally));
        }
    }
    lines.join("\n")
}

/// The first column to the left, and the figures to the right.
fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for row in rows {
        let mut line = format!("{:<1$}", row[0], width_of(0));
        for (column, cell) in row.iter().enumerate().skip(1) {
            line += &format!("  {cell:>0$}", width_of(column));
        }
        lines.push(line);
    }
    lines
}

/// Short, and with nothing that a terminal would act on.
fn quoted(text: &str) -> String {
    let start: String = text.trim().chars().take(MAX_QUOTED_CHARACTERS).collect();
    format!("{start:?}{}", if start.len() < text.trim().len() { "..." } else { "" })
}

/// Long answers are shown from the word at which they part.
fn show_change(Change { before, after, .. }: &Change) -> String {
    let words = before.text.trim().split_inclusive(' ').zip(after.text.trim().split_inclusive(' '));
    let mut shared: String = words.take_while(|(a, b)| a == b).map(|(word, _)| word).collect();
    if shared.len() < MAX_QUOTED_CHARACTERS / 2 {
        shared.clear();
    }
    let rest = |text: &str| match text.trim().strip_prefix(&shared) {
        Some(rest) if !shared.is_empty() => format!("...{}", quoted(rest)),
        _ => quoted(text),
    };
    let show = |answer: &Answer| if answer.error.is_some() { "an error".into() } else { rest(&answer.text) };
    let expected = rest(after.expected.as_deref().unwrap_or_default());
    format!("    id {}: {} became {}; right is {expected}", after.id, show(before), show(after))
}

fn details(tally: &Tally) -> Vec<String> {
    let mut lines = Vec::new();
    let of_labels = tally.confusion.iter().filter(|confusion| confusion.labels.len() <= MAX_LABELS_SHOWN);
    for mut cells in of_labels.map(|confusion| confusion.cells()).chain([tally.cells_of_groups()]) {
        if cells.len() > 1 {
            lines.push(format!("\nEach {}, for {}:", cells[0][0], tally.name()));
            cells.iter_mut().for_each(|row| row[0] = format!("  {}", row[0].replace(char::is_control, " ")));
            lines.extend(aligned(&cells));
        }
    }
    let mistakes = tally.confusion.as_ref().map(|confusion| confusion.mistakes()).unwrap_or_default();
    if !mistakes.is_empty() {
        lines.push(format!("\nMost frequent confusions of {}:", tally.name()));
    }
    for mistake in mistakes.iter().take(MISTAKES_SHOWN) {
        let given = mistake.given.map_or("no label".into(), quoted);
        lines.push(format!("{:>6}  {} got {given}", mistake.rows, quoted(mistake.expected)));
    }
    if tally.json.accuracies().next().is_some() {
        lines.push(format!("\nAccuracy of each field, for {}:", tally.name()));
    }
    lines.extend(tally.json.accuracies().map(|(path, accuracy)| format!("  {accuracy:.3}  {}", path.escape_debug())));
    lines
}
