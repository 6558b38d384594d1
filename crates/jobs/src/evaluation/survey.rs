//! What must be known of the rows before any runs: their number, their columns and the labels.

use std::collections::HashSet;

use dataset::{Preamble, Recipe};
use engine::{Error, Message, Setting};

use super::options::{Evaluation, Labels};
use crate::data_file::DataFile;
use crate::errors::Result;
use crate::labels::LABELS;
use crate::notes;

const GROUP_BY: Setting = Setting::Other("group_by");
const MAX_GROUPS: usize = 1000;

pub struct Survey {
    pub rows: u64,
    pub preamble: Preamble,
    /// The names of the right answers in order, if they are a `ClassLabel`.
    pub classes: Vec<String>,
    /// Whether the first row is a pair of texts with a number for its answer.
    pub are_scored_pairs: bool,
    labels: Option<Vec<String>>,
}

impl Survey {
    pub fn new(evaluation: &Evaluation, recipe: &Recipe) -> Result<Self> {
        let Evaluation { data, expect, labels, access, .. } = evaluation;
        // A choice among fewer labels would be easier, so those come from all rows.
        let limit = evaluation.limit.filter(|_| *labels != Some(Labels::Auto));
        let file = DataFile::new(data, recipe, &evaluation.reading, access).up_to(limit);
        if data.exists() && !file.is_file() || data == "-" {
            return Err(Error::setting("eval reads its rows more than once, so they must be in a file"));
        }
        if let Some(Labels::Listed(listed)) = labels {
            crate::labels::check(listed)?;
        }
        let mut found = eval::Labels::default();
        let mut rows = 0;
        let mut groups = HashSet::new();
        let mut has_answers = false;
        let mut all_begin_with_space = true;
        let mut first_problem = None;
        let mut are_scored_pairs = false;
        let preamble = file.survey(|entry| {
            rows += 1;
            if let Some(column) = &evaluation.group_by
                && groups.insert(entry.text_under(column)?)
                && groups.len() > MAX_GROUPS
            {
                return Err(Error::Setting(Message::about(
                    GROUP_BY,
                    format!(": {column:?} has over {MAX_GROUPS} values"),
                )));
            }
            if has_answers && labels.is_none() {
                return Ok(());
            }
            let example = recipe.make(entry, false);
            let is_pair = example.row.as_ref().is_ok_and(|row| row.settings.contains_key(Setting::TextPair.name()));
            if let (None, Err(error)) = (&first_problem, example.row) {
                first_problem = Some(format!("{}: {}", entry.place(), error.spelled(notes::in_row(access))));
            }
            let Some(answer) = example.answer else { return Ok(()) };
            are_scored_pairs |= !has_answers && is_pair && answer.trim().parse::<f64>().is_ok();
            has_answers = true;
            all_begin_with_space &= answer.starts_with(' ');
            if *labels == Some(Labels::Auto)
                && let Err(problem) = found.add(&answer)
            {
                return Err(Error::Refused(Message::about(LABELS, format!(" auto: {}: {problem}", entry.place()))));
            }
            Ok(())
        })?;
        if !has_answers {
            let Some(problem) = first_problem else { refuse!("{} has no rows", data.display()) };
            let advice = if expect.is_none() { "; {expect} names the column of right answers" } else { "" };
            let problem = Message::plain(format!("no row of {} has a right answer: {problem}", data.display()));
            return Err(Error::Refused(problem.and(advice)));
        }
        if let Some(column) = evaluation.group_by.as_ref().filter(|_| groups.iter().all(Option::is_none)) {
            return Err(Error::Setting(Message::about(GROUP_BY, format!(": no row has {column:?}"))));
        }
        let mut labels = labels.clone().map(|labels| match labels {
            Labels::Auto => found.into_list(),
            Labels::Listed(listed) => listed,
        });
        // That is how the labels followed the prompt in training.
        for label in labels.iter_mut().flatten().filter(|label| all_begin_with_space && !label.starts_with(' ')) {
            label.insert(0, ' ');
        }
        if let Some(column) = expect.as_ref().filter(|column| preamble.padded.contains(*column)) {
            let doubt = "which Parquet and Arrow also store for a key that is absent; if they are not meant, store each answer as JSON text";
            access.observer.note(&format!("warning: some right answers under {column:?} have null fields, {doubt}"));
        }
        let rows = evaluation.limit.map_or(rows, |limit| u64::min(rows, limit.get() as u64));
        let classes = expect.as_ref().and_then(|column| preamble.class_names.get(column)).cloned().unwrap_or_default();
        Ok(Self { rows, preamble, classes, are_scored_pairs, labels })
    }

    /// What a generator chooses among, if it does.
    pub fn labels(&self) -> Result<Option<Vec<String>>> {
        if self.labels.as_ref().is_some_and(|labels| labels.len() < 2) {
            let problem = "all right answers are the same, so there is nothing to choose from";
            return Err(Error::advising(problem, "list the labels in {labels}"));
        }
        Ok(self.labels.clone())
    }
}
