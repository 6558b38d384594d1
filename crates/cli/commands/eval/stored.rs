//! Answers that `--batch` has written already, in one file or in shards.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use dataset::Entry;
use eval::Answer;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::args::Args;
use super::outcome::{Outcome, check_label};
use crate::data_file::DataFile;
use crate::rows;

/// Where a record is.
struct Place {
    file: usize,
    offset: u64,
    length: usize,
}

pub struct Stored {
    files: Vec<File>,
    /// Under the hash of each id.
    places: HashMap<u128, Place>,
    /// What the first record says of the model.
    model_hash: Value,
    /// The adapters and the settings of the first records whose rows give none of their own.
    shared: Map<String, Value>,
}

/// A table has every id as text, so 1 and "1" are the same.
fn key_of(id: &Value) -> u128 {
    xxh3_128(id.as_str().map_or_else(|| id.to_string(), String::from).as_bytes())
}

fn parse(line: &[u8]) -> Result<Value> {
    let mut record: Value = text::json::parse(line).context("that is not a record in JSON Lines")?;
    // A line for OpenAI's format has the record inside.
    if let Some(inner) = record.get_mut("record") {
        record = inner.take();
    }
    ensure!(record["text"].is_string() && !record["id"].is_null(), "that is not a record with an id and a text");
    Ok(record)
}

impl Stored {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut stored =
            Self { files: Vec::new(), places: HashMap::new(), model_hash: Value::Null, shared: Map::new() };
        for path in paths {
            stored.add_file(path)?;
        }
        Ok(stored)
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        crate::input::note(path)?;
        let file = File::open(path).with_context(|| format!("{} cannot be opened", path.display()))?;
        let mut offset = 0;
        for (number, line) in (1..).zip(BufReader::new(&file).split(b'\n')) {
            let line = line.with_context(|| format!("{} cannot be read", path.display()))?;
            let place = Place { file: self.files.len(), offset, length: line.len() };
            offset += line.len() as u64 + 1;
            if !line.trim_ascii().is_empty() {
                self.add(&line, place).with_context(|| format!("{}, line {number}", path.display()))?;
            }
        }
        self.files.push(file);
        Ok(())
    }

    fn add(&mut self, line: &[u8], place: Place) -> Result<()> {
        let record = parse(line)?;
        let model_hash = &record["settings"]["model_hash"];
        if self.model_hash.is_null() {
            self.model_hash = model_hash.clone();
        }
        ensure!(
            model_hash.is_null() || *model_hash == self.model_hash,
            "it was made with another model than those before it"
        );
        if self.places.insert(key_of(&record["id"]), place).is_some() {
            bail!("the id {} comes twice, so it is not clear which record is meant", record["id"]);
        }
        Ok(())
    }

    /// Gives `take` each row's outcome, in order. A row without a record has failed.
    pub fn run(
        mut self,
        args: &Args,
        labels: Option<&[String]>,
        take: &mut dyn FnMut(&Entry, Outcome) -> Result<()>,
    ) -> Result<()> {
        let recipe = args.recipe()?;
        DataFile::new(&args.data, &recipe).try_each(|entry| {
            let expected = recipe.make(&entry, false).answer;
            let answer = Answer { id: entry.id(), expected, ..Answer::default() };
            match self.record_for(&entry, &answer, labels) {
                Ok(record) => {
                    self.check_is_of_one_run(&entry, &record)?;
                    take(&entry, Outcome::new(answer, record, None))
                }
                Err(error) => take(&entry, Outcome::failed(answer, format!("{}: {error:#}", entry.place()))),
            }
        })?;
        if !self.places.is_empty() {
            note!("note: {} records have no row in {}, and are left out", self.places.len(), args.data.display());
        }
        Ok(())
    }

    /// Records that were made in different ways have no score in common.
    fn check_is_of_one_run(&mut self, entry: &Entry, record: &Value) -> Result<()> {
        let has_own_adapters = entry.has_setting(|key| key == "lora");
        let has_own_settings = entry.has_setting(|_| true);
        for (name, value) in record["settings"].as_object().into_iter().flatten() {
            let is_own = if name == "lora" { has_own_adapters } else { has_own_settings || name == "seed" };
            let value = rows::comparable_setting(name, value);
            if !is_own && *self.shared.entry(name).or_insert(value.clone()) != value {
                let [this, others] = [&value, &self.shared[name]].map(|value| format!("{:.200}", value.to_string()));
                let difference = format!("{name} is {this} for {}, and {others} before it", entry.place());
                bail!("the records were not all made alike: {difference}; compare such runs with --vs");
            }
        }
        Ok(())
    }

    fn record_for(&mut self, entry: &Entry, answer: &Answer, labels: Option<&[String]>) -> Result<Value> {
        let place = self.places.remove(&key_of(&answer.id));
        let keys = entry.keys.as_ref().map_err(|problem| anyhow!("{problem}"))?;
        check_label(answer.expected.as_deref().context("it has no right answer")?, labels)?;
        let Place { file, offset, length } = place.with_context(|| format!("no record has its id, {}", answer.id))?;
        let record = parse(&crate::input::read_at(&self.files[file], offset, length)?)?;
        for (key, value) in record["meta"].as_object().into_iter().flatten() {
            ensure!(
                keys.get(key).is_none_or(|own| rows::is_same_value(value, own)),
                "its record was made from a row with another {key:?}"
            );
        }
        Ok(record)
    }
}
