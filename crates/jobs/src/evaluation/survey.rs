//! What must be known of the rows before any runs: their number, their columns and the labels.

use std::collections::HashSet;

use dataset::Recipe;
use engine::{Error, Message, Setting};

use super::options::{Evaluation, Labels};
use crate::data_file::DataFile;
use crate::errors::Result;

const LABELS: Setting = Setting::Other("labels");

pub struct Survey {
    pub rows: u64,
    pub columns: Vec<String>,
    /// Whether the first row is a pair of texts with a number for its answer.
    pub are_scored_pairs: bool,
    labels: Option<Vec<String>>,
}

impl Survey {
    pub fn new(evaluation: &Evaluation, recipe: &Recipe) -> Result<Self> {
        let Evaluation { data, expect, labels, access, .. } = evaluation;
        let file = DataFile::new(data, recipe, access);
        if data.exists() && !file.is_file() || data == "-" {
            return Err(Error::setting("eval reads its rows more than once, so they must be in a file"));
        }
        if let Some(Labels::Listed(listed)) = labels {
            check_listed(listed)?;
        }
        let mut found = eval::Labels::default();
        let mut rows = 0;
        let mut has_answers = false;
        let mut all_begin_with_space = true;
        let mut first_problem = None;
        let mut are_scored_pairs = false;
        let columns = file.survey(|entry| {
            rows += 1;
            if has_answers && labels.is_none() {
                return Ok(());
            }
            let example = recipe.make(entry, false);
            let is_pair = example.row.as_ref().is_ok_and(|row| row.settings.contains_key(Setting::TextPair.name()));
            if let (None, Err(error)) = (&first_problem, example.row) {
                first_problem = Some(format!("{}: {error}", entry.place()));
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
        let mut labels = labels.clone().map(|labels| match labels {
            Labels::Auto => found.into_list(),
            Labels::Listed(listed) => listed,
        });
        // That is how the labels followed the prompt in training.
        for label in labels.iter_mut().flatten().filter(|label| all_begin_with_space && !label.starts_with(' ')) {
            label.insert(0, ' ');
        }
        Ok(Self { rows, columns, are_scored_pairs, labels })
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

fn check_listed(labels: &[String]) -> Result<()> {
    let distinct: HashSet<_> =
        labels.iter().map(|label| eval::comparable(label)).filter(|label| !label.is_empty()).collect();
    if distinct.len() != labels.len() || !(2..=eval::Labels::MAX).contains(&labels.len()) {
        let rule = format!(" must be auto, or from 2 to {} different labels", eval::Labels::MAX);
        return Err(Error::Setting(Message::about(LABELS, rule)));
    }
    Ok(())
}
