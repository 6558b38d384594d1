//! Runs one set-up over the rows.

use std::collections::VecDeque;
use std::sync::Arc;

use dataset::{Entry, Example};
use engine::{Access, AdapterChoice, Error, Event, Finish, Prepared, Prompt, Row, Stream, Task};
use eval::Answer;
use serde_json::Value;
use text::Tokenizer;

use super::judge::Judge;
use super::outcome::{Outcome, Take, check_label, excerpt};
use super::{replies, retrieval};
use crate::data_file::DataFile;
use crate::errors::Result;
use crate::notes;
use crate::rows::RowMaker;

/// How many rows may wait behind a slow one, for each row that runs.
const WAITING_PER_ROW: usize = 8;

pub struct Runner<'a> {
    pub maker: &'a RowMaker<'a>,
    pub adapters: Option<Vec<AdapterChoice>>,
    pub judge: &'a Judge,
}

/// A row that has been started.
struct Pending {
    entry: Entry,
    answer: Answer,
    /// What gives its answer, and then, if that is generated, what scores the right one. Or why it has neither.
    streams: Result<Vec<(Stream, Arc<Tokenizer>)>>,
}

impl Runner<'_> {
    pub fn run(&self, file: &DataFile, take: Take) -> Result<()> {
        let access = self.maker.access;
        let mut pending = VecDeque::new();
        file.try_each(|entry| {
            pending.push_back(self.start(entry));
            let is_full = pending.len() >= WAITING_PER_ROW * self.maker.engine.parallel();
            pending.pop_front_if(|_| is_full).map_or(Ok(()), |oldest| oldest.finish(self.judge, access, take))
        })?;
        pending.into_iter().try_for_each(|row| row.finish(self.judge, access, take))
    }

    fn start(&self, entry: Entry) -> Pending {
        let _preparing = self.maker.access.observer.begin(Task::Prepare);
        let Example { row, answer: expected, is_answer_a_call, batch_line, .. } = self.maker.example(&entry);
        let prompt = row.as_ref().map_or(String::new(), |row| excerpt(&row.prompt));
        let row = row.and_then(|written| self.maker.row(written, &entry, batch_line.as_ref()));
        let mut answer = Answer { id: entry.id(), prompt, expected, ..Answer::default() };
        let prepared = row.and_then(|row| {
            if is_answer_a_call {
                replies::read_expected_calls(&mut answer)?;
            }
            self.prepare(row, &entry, &answer)
        });
        let start = |row: Prepared| {
            let tokenizer = row.tokenizer().clone();
            (self.maker.engine.stream(row), tokenizer)
        };
        let streams = prepared.map(|rows| rows.into_iter().map(start).collect());
        Pending { answer, entry, streams }
    }

    fn prepare(&self, mut row: Row, entry: &Entry, answer: &Answer) -> Result<Vec<Prepared>> {
        let expected = answer.expected.as_deref().unwrap_or_default();
        let labels = self.judge.choices();
        check_label(expected, labels)?;
        if row.adapters.is_some() || row.settings.continuations.is_some() {
            refuse!("it has a lora or continuations of its own, which would make every set-up the same");
        }
        row.adapters = self.adapters.clone();
        let engine = self.maker.engine;
        match self.judge {
            Judge::Generated(_) => {
                self.note_missing_space(&row, entry, labels.map_or(expected, |labels| &labels[0]))?
            }
            Judge::Classified(_) => return Ok(vec![engine.prepare(row)?]),
            Judge::Search(model, _) => {
                retrieval::choose_prompt(&mut row, engine, model.head(), &["query"]);
                return Ok(vec![engine.prepare(row)?]);
            }
            Judge::Likeness(_) => {
                let Some(Some(pair)) = row.settings.text_pair.replace(None) else { refuse!("it has no text_pair") };
                let mut second = row.clone();
                second.prompt = Prompt::Text(pair);
                return Ok(vec![engine.prepare(row)?, engine.prepare(second)?]);
            }
        }
        if let Some(labels) = labels {
            row.settings.continuations = Some(labels.into());
            return Ok(vec![engine.prepare(row)?]);
        }
        if !answer.expected_calls.is_empty() || replies::has_marked_call(expected) {
            row.settings.read_calls = Some(true);
        }
        // Calls can be spelled in many ways, so they have no one loss.
        if !answer.expected_calls.is_empty() {
            return Ok(vec![engine.prepare(row)?]);
        }
        let mut scoring = row.clone();
        scoring.settings = row.settings.for_scoring(vec![expected.into()]);
        Ok(vec![engine.prepare(row)?, engine.prepare(scoring)?])
    }

    fn note_missing_space(&self, row: &Row, entry: &Entry, answer: &str) -> Result<()> {
        let RowMaker { engine, access, .. } = self.maker;
        if let (1, Prompt::Text(prompt)) = (entry.ordinal, &row.prompt)
            && !prompt.ends_with(char::is_whitespace)
            && !answer.starts_with(char::is_whitespace)
            && !engine.model().has_encoder()
            && !engine.settings().resolve(&row.settings)?.is_chat()
            && !self.maker.noted.missing_space.replace(true)
        {
            let advice = "if training had one, end the prompt with it";
            access.observer.note(&format!("note: answers follow the prompt with no space between; {advice}"));
        }
        Ok(())
    }
}

impl Pending {
    /// Waits for the row's end.
    fn finish(self, judge: &Judge, access: &Access, take: Take) -> Result<()> {
        let mut records = Vec::new();
        let mut outcome = match self.streams {
            // That is the labels' fault, and no row's.
            Err(error @ Error::SameTokens(..)) => return Err(error),
            Err(error) => Outcome::failed(self.answer, error.spelled(notes::in_row(access))),
            Ok(streams) => {
                records = streams.into_iter().map(record_of).collect::<Result<_>>()?;
                let record = records.remove(0);
                Outcome::new(self.answer, record, records.first())
            }
        };
        if let Err(error) = judge.grade(&mut outcome, records.first()) {
            outcome.answer.error.get_or_insert(error.spelled(notes::in_row(access)));
        }
        if let Some(error) = &mut outcome.answer.error {
            *error = format!("{}: {error}", self.entry.place());
        }
        take(&self.entry, outcome)
    }
}

fn record_of((stream, tokenizer): (Stream, Arc<Tokenizer>)) -> Result<Value> {
    let Some(Event::Done(mut record)) = stream.last() else { return Err(Error::Stopped) };
    // That is no fault of the row's.
    if record.cause().is_some_and(Error::is_of_whole_pass) {
        return record.into_result().map(|_| Value::Null);
    }
    // `special` prints the end token, which is no part of the answer.
    if let (Finish::Eos, Some(&end)) = (record.finish_reason, record.tokens.last())
        && record.settings["special"] == true
        && record.text.as_bytes().ends_with(&tokenizer.bytes(end))
    {
        record.text.truncate(record.text.floor_char_boundary(record.text.len() - tokenizer.bytes(end).len()));
    }
    Ok(record.to_json())
}
