//! Runs one set-up over the rows.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Once};

use anyhow::{Result, bail};
use dataset::{Entry, Recipe};
use engine::{AdapterChoice, Engine, Event, Finish, JsonRow, Prepared, Prompt, Row, Stream};
use eval::Answer;
use serde_json::Value;
use text::Tokenizer;

use super::args::Args;
use super::outcome::{Outcome, check_label, excerpt};
use crate::data_file::DataFile;
use crate::{rows, spelling};

/// How many rows may wait behind a slow one, for each row that runs.
const WAITING_PER_ROW: usize = 8;

pub struct Runner<'a> {
    pub args: &'a Args,
    pub engine: &'a Engine,
    pub adapters: Option<Vec<AdapterChoice>>,
    pub labels: Option<&'a [String]>,
}

/// A row that has been started.
struct Pending {
    entry: Entry,
    answer: Answer,
    /// What gives its answer, and then, if that is generated, what scores the right one. Or why it has neither.
    streams: Result<Vec<(Stream, Arc<Tokenizer>)>>,
}

impl Runner<'_> {
    /// Gives `take` each row's outcome, in order.
    pub fn run(&self, take: &mut dyn FnMut(&Entry, Outcome) -> Result<()>) -> Result<()> {
        let recipe = self.args.recipe()?;
        let mut pending = VecDeque::new();
        DataFile::new(&self.args.data, &recipe).try_each(|entry| {
            pending.push_back(self.start(entry, &recipe));
            let is_full = pending.len() >= WAITING_PER_ROW * usize::from(self.args.parallel);
            pending.pop_front_if(|_| is_full).map_or(Ok(()), |oldest| oldest.finish(take))
        })?;
        pending.into_iter().try_for_each(|row| row.finish(take))
    }

    fn start(&self, entry: Entry, recipe: &Recipe) -> Pending {
        let made = recipe.make(&entry, self.engine.tokenizer().has_languages());
        rows::note_data_key(&made);
        let prompt = made.row.as_ref().map_or(String::new(), |row| excerpt(&row.prompt));
        let answer = Answer { id: entry.id(), prompt, expected: made.answer, ..Answer::default() };
        let expected = answer.expected.as_deref().unwrap_or_default();
        let prepared = made.row.map_err(anyhow::Error::from).and_then(|row| self.prepare(row, &entry, expected));
        let start = |row: Prepared| {
            let tokenizer = row.tokenizer().clone();
            (self.engine.stream(row), tokenizer)
        };
        let streams = prepared.map(|rows| rows.into_iter().map(start).collect());
        Pending { entry, answer, streams }
    }

    fn prepare(&self, written: JsonRow, entry: &Entry, expected: &str) -> Result<Vec<Prepared>> {
        check_label(expected, self.labels)?;
        let mut row = rows::open(written, self.engine, Path::new(""))?;
        if row.adapters.is_some() || row.settings.continuations.is_some() {
            bail!("it has a lora or continuations of its own, which would make every set-up the same");
        }
        row.adapters = self.adapters.clone();
        rows::identify(&mut row, entry, rows::base_seed(self.args.setup.settings.seed).unwrap_or(0));
        let Some(labels) = self.labels else {
            self.note_missing_space(&row, entry, expected)?;
            let mut scoring = row.clone();
            scoring.settings = row.settings.for_scoring(vec![expected.into()]);
            return Ok(vec![self.engine.prepare(row)?, self.engine.prepare(scoring)?]);
        };
        self.note_missing_space(&row, entry, &labels[0])?;
        row.settings.continuations = Some(labels.into());
        Ok(vec![self.engine.prepare(row)?])
    }

    fn note_missing_space(&self, row: &Row, entry: &Entry, answer: &str) -> Result<()> {
        if let (1, Prompt::Text(prompt)) = (entry.ordinal, &row.prompt)
            && !prompt.ends_with(char::is_whitespace)
            && !answer.starts_with(char::is_whitespace)
            && !self.engine.model().has_encoder()
            && !self.engine.settings().resolve(&row.settings)?.is_chat()
        {
            static NOTED: Once = Once::new();
            let note = "answers follow the prompt with no space between; if training had one, end the prompt with it";
            NOTED.call_once(|| note!("note: {note}"));
        }
        Ok(())
    }
}

impl Pending {
    /// Waits for the row's end.
    fn finish(self, take: &mut dyn FnMut(&Entry, Outcome) -> Result<()>) -> Result<()> {
        let mut outcome = match self.streams {
            // That is the labels' fault, and no row's.
            Err(error) if matches!(error.downcast_ref(), Some(engine::Error::SameTokens(..))) => return Err(error),
            Err(error) => Outcome::failed(self.answer, spelling::describe(&error, spelling::as_key_and_flag)),
            Ok(streams) => {
                let mut records = streams.into_iter().map(record_of).collect::<Result<Vec<_>>>()?;
                let record = records.remove(0);
                Outcome::new(self.answer, record, records.first())
            }
        };
        if let Some(error) = &mut outcome.answer.error {
            *error = format!("{}: {error}", self.entry.place());
        }
        take(&self.entry, outcome)
    }
}

fn record_of((stream, tokenizer): (Stream, Arc<Tokenizer>)) -> Result<Value> {
    let Some(Event::Done(mut record)) = stream.last() else { return Err(engine::Error::Stopped.into()) };
    // These are no fault of the row's.
    if let Some(cause @ (engine::Error::Pass(_) | engine::Error::Stopped)) = record.cause() {
        bail!("{cause}");
    }
    // --special prints the end token, which is no part of the answer.
    if let (Finish::Eos, Some(&end)) = (record.finish_reason, record.tokens.last())
        && record.settings["special"] == true
        && record.text.as_bytes().ends_with(&tokenizer.bytes(end))
    {
        record.text.truncate(record.text.floor_char_boundary(record.text.len() - tokenizer.bytes(end).len()));
    }
    Ok(record.to_json())
}
