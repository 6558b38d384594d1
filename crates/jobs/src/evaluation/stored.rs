//! Answers that a batch has written already, in one file or in shards.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use dataset::{Entry, Example, Recipe};
use engine::{Access, Error, Settings};
use eval::{Answer, Name};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::judge::Judge;
use super::outcome::{Outcome, Take, check_label};
use super::replies;
use crate::data_file::DataFile;
use crate::errors::{Context, Result};
use crate::{notes, records, texts};

/// Where a record is.
struct Span {
    file: usize,
    offset: u64,
    length: usize,
}

pub struct Stored {
    access: Access,
    files: Vec<(PathBuf, File)>,
    /// Under the hash of each id.
    spans: HashMap<u128, Span>,
    /// What the first record says of the model.
    model_hash: Value,
    /// The adapters and the settings of the first records whose rows give none of their own.
    shared: Map<String, Value>,
    /// The first record without an error, or null.
    pub first_result: Value,
}

/// A table has every id as text, so 1 and "1" are the same.
fn key_of(id: &Value) -> u128 {
    xxh3_128(id.as_str().map_or_else(|| id.to_string(), String::from).as_bytes())
}

fn parse(line: &[u8]) -> Result<Value> {
    let record = records::parse(line)?;
    if !record["text"].is_string() || record["id"].is_null() {
        refuse!("that is not a record with an id and a text");
    }
    Ok(record)
}

impl Stored {
    pub fn open(paths: &[PathBuf], access: &Access) -> Result<Self> {
        let mut stored = Self {
            access: access.clone(),
            files: Vec::new(),
            spans: HashMap::new(),
            model_hash: Value::Null,
            shared: Map::new(),
            first_result: Value::Null,
        };
        for path in paths {
            stored.add_file(path)?;
        }
        Ok(stored)
    }

    pub fn name(&self) -> Name {
        let mut text = self.files.first().map_or("no records".into(), |(path, _)| path.display().to_string());
        if self.files.len() > 1 {
            text += &format!(" and {} more", self.files.len() - 1);
        }
        Name { text, run: None, step: None }
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let file = texts::open(path, &self.access)?;
        let mut offset = 0;
        for (number, line) in (1..).zip(BufReader::new(&file).split(b'\n')) {
            let line = line.context(|| format!("{} cannot be read", path.display()))?;
            let span = Span { file: self.files.len(), offset, length: line.len() };
            offset += line.len() as u64 + 1;
            if !line.trim_ascii().is_empty() {
                self.add(&line, span).context(|| format!("{}, line {number}", path.display()))?;
            }
        }
        self.files.push((path.into(), file));
        Ok(())
    }

    fn add(&mut self, line: &[u8], span: Span) -> Result<()> {
        let record = parse(line)?;
        let model_hash = &record["settings"]["model_hash"];
        if self.model_hash.is_null() {
            self.model_hash = model_hash.clone();
        }
        if !model_hash.is_null() && *model_hash != self.model_hash {
            refuse!("it was made with another model than those before it");
        }
        if self.spans.insert(key_of(&record["id"]), span).is_some() {
            refuse!("the id {} comes twice, so it is not clear which record is meant", record["id"]);
        }
        if self.first_result.is_null() && record["error"].is_null() {
            self.first_result = record;
        }
        Ok(())
    }

    /// A row without a record has failed.
    pub fn run(mut self, file: &DataFile, recipe: &Recipe, judge: &Judge, take: Take) -> Result<()> {
        file.try_each(|entry| {
            let Example { answer: expected, is_answer_a_call, .. } = recipe.make(&entry, false);
            let mut answer = Answer { id: entry.id(), expected, ..Answer::default() };
            let record = self.record_for(&entry, &answer, judge.choices()).and_then(|record| {
                if is_answer_a_call {
                    replies::read_expected_calls(&mut answer)?;
                }
                Ok(record)
            });
            let access = self.access.clone();
            let located = |error: Error| format!("{}: {}", entry.place(), error.spelled(notes::in_row(&access)));
            let mut outcome = match record {
                Ok(record) => {
                    self.check_is_of_one_run(&entry, &record)?;
                    Outcome::new(answer, record, None)
                }
                Err(error) => Outcome::failed(answer, located(error)),
            };
            if let Err(error) = judge.grade(&mut outcome, None) {
                outcome.answer.error.get_or_insert(located(error));
            }
            take(&entry, outcome)
        })?;
        if !self.spans.is_empty() && file.is_whole() {
            self.access.observer.note(&format!(
                "note: {} records have no row in {}, and are left out",
                self.spans.len(),
                file.path.display()
            ));
        }
        Ok(())
    }

    /// Records that were made in different ways have no score in common.
    fn check_is_of_one_run(&mut self, entry: &Entry, record: &Value) -> Result<()> {
        let has_own_adapters = entry.has_setting(|key| key == "lora");
        let has_own_settings = entry.has_setting(|_| true);
        let settings = &record["settings"];
        // A row that could not start has none. In others, a setting that is absent has its default.
        let Some(listed) = settings.as_object().filter(|listed| !listed.is_empty()) else { return Ok(()) };
        let possible = Settings::default().recorded();
        for name in listed.keys().chain(possible.keys()) {
            let is_own = if name == "lora" {
                has_own_adapters
            } else {
                has_own_settings || name == "seed" || name == "text_pair"
            };
            let value = records::comparable_setting(settings, name);
            if !is_own && *self.shared.entry(name).or_insert(value.clone()) != value {
                let [this, others] = [&value, &self.shared[name]].map(|value| format!("{:.200}", value.to_string()));
                let difference = format!("{name} is {this} for {}, and {others} before it", entry.place());
                let problem = format!("the records were not all made alike: {difference}");
                return Err(Error::advising(problem, "compare such runs with {vs}"));
            }
        }
        Ok(())
    }

    fn record_for(&mut self, entry: &Entry, answer: &Answer, labels: Option<&[String]>) -> Result<Value> {
        let span = self.spans.remove(&key_of(&answer.id));
        let keys = entry.readable()?;
        let Some(expected) = &answer.expected else { refuse!("it has no right answer") };
        check_label(expected, labels)?;
        let Some(Span { file, offset, length }) = span else { refuse!("no record has its id, {}", answer.id) };
        let record = parse(&texts::read_at(&self.files[file].1, offset, length)?)?;
        for (key, value) in record["meta"].as_object().into_iter().flatten() {
            if keys.get(key).is_some_and(|own| !records::is_same_value(value, own)) {
                refuse!("its record was made from a row with another {key:?}");
            }
        }
        Ok(record)
    }
}
