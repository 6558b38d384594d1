//! Adds each set-up's outcomes up, and keeps their records.

use dataset::{Entry, Format, View};
use engine::{Error, Record, Task};
use eval::{Answer, Metric, Name, Tally};
use files::Output;
use serde_json::Value;

use super::judge::Judge;
use super::options::Evaluation;
use super::outcome::{Outcome, Take};
use super::survey::Survey;
use crate::errors::Result;
use crate::notes::Warnings;
use crate::records;
use crate::sink::Sink;

/// What a table has beside the input's columns.
const ADDED_COLUMNS: [&str; 6] = ["setup", "text", "correct", "loss", "finish_reason", "error"];

pub(super) struct Tallies<'a> {
    evaluation: &'a Evaluation,
    survey: &'a Survey,
    sink: Option<Sink>,
    /// `None` for whole records.
    view: Option<View>,
    pub list: Vec<Tally>,
}

impl<'a> Tallies<'a> {
    pub fn new(evaluation: &'a Evaluation, survey: &'a Survey, output: Option<&Output>) -> Result<Self> {
        let mut tallies = Self { evaluation, survey, sink: None, view: None, list: Vec::new() };
        let Some(output) = output else { return Ok(tallies) };
        let format = Format::of(output.path());
        if !evaluation.fields.is_empty() {
            let blank = extended(Outcome::failed(Answer::default(), String::new()), "", None);
            tallies.view = Some(records::view_of(format, &evaluation.fields, &blank, Some(&survey.preamble.columns))?);
        } else if format.is_table() {
            tallies.view = Some(View::beside_input(format, &survey.preamble.columns, &ADDED_COLUMNS));
        }
        let sink = Sink::open(output, (!evaluation.overwrite).then_some("give {overwrite} to replace it"))?;
        sink.truncate()?;
        tallies.sink.insert(sink).write(&tallies.view.as_ref().map_or(Vec::new(), View::header))?;
        Ok(tallies)
    }

    /// Adds a set-up, for which `run` gives each row's outcome to a function.
    pub fn add(&mut self, mut name: Name, judge: &Judge, run: impl FnOnce(Take) -> Result<()>) -> Result<&mut Tally> {
        if self.list.iter().any(|other| other.name() == name.text) {
            name.text += &format!(" (set-up {})", self.list.len() + 1);
        }
        let access = &self.evaluation.access;
        let progress = access.observer.begin(Task::Rows(&name.text));
        let mut tally = Tally::new(name, judge.kind(), judge.labels())?;
        let mut warnings = Warnings::default();
        let mut done = 0;
        progress.update(done, Some(self.survey.rows));
        run(&mut |entry, mut outcome| {
            if progress.is_cancelled() {
                return Err(Error::Interrupted);
            }
            if let Some(error) = &outcome.answer.error {
                warnings.add(access, error);
            }
            if let Some(column) = &self.evaluation.group_by {
                outcome.answer.group = Some(entry.text_under(column)?.unwrap_or_default());
            }
            let is_right = tally.add(&outcome.answer)?;
            done += 1;
            progress.update(done, Some(self.survey.rows));
            self.keep(entry, outcome, tally.name(), Metric::Accuracy.applies(judge.kind()).then_some(is_right))
        })?;
        Ok(self.list.push_mut(tally))
    }

    /// Says that every record has been kept.
    pub fn finish(&mut self) -> Result<()> {
        let (Some(sink), Some(view)) = (&mut self.sink, &self.view) else { return Ok(()) };
        sink.finish(view, &self.survey.preamble, &self.evaluation.access)
    }

    fn keep(&mut self, entry: &Entry, outcome: Outcome, setup: &str, is_right: Option<bool>) -> Result<()> {
        let Some(sink) = &mut self.sink else { return Ok(()) };
        let record = extended(outcome, setup, is_right);
        match &self.view {
            Some(view) => sink.write(&view.line(&record, Some(entry.values()))),
            None => sink.write((text::json::to_string(&record) + "\n").as_bytes()),
        }
    }
}

/// The row's record, with what the evaluation adds to it.
fn extended(Outcome { answer, mut record }: Outcome, setup: &str, is_right: Option<bool>) -> Value {
    if record.is_null() {
        record = Record::default().to_json();
    }
    // A search's answer is the passage that it has found, and a label may have been given its name.
    if record["labels"].is_array() || record["embedding"].is_array() {
        record["text"] = answer.text.into();
    }
    record["id"] = answer.id;
    record["error"] = answer.error.into();
    record["setup"] = setup.into();
    record["expected"] = answer.expected.into();
    record["correct"] = is_right.into();
    record["loss"] = answer.loss.map(|loss| f64::from(loss.total) / f64::from(loss.tokens)).into();
    record
}
