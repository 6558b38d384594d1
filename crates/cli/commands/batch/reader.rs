//! From an entry of the input to a prepared row, or to the record of why there is none.

use std::path::Path;

use anyhow::Result;
use dataset::{Call, Entry, Recipe};
use engine::{Engine, JsonRow, Prepared, Record};
use serde_json::Map;

use crate::{rows, spelling};

pub struct Reader {
    pub recipe: Recipe,
    /// What the seeds of rows without their own are counted from.
    pub base_seed: u32,
}

pub enum Readiness {
    Ready { prepared: Box<Prepared>, has_derived_seed: bool },
    Failed(Box<Record>),
}

impl Readiness {
    /// As far as it is known before the row runs.
    pub fn record(&self) -> &Record {
        match self {
            Self::Ready { prepared, .. } => prepared.record(),
            Self::Failed(record) => record,
        }
    }
}

impl Reader {
    /// Also gives the entry's request, if it is a line of an OpenAI Batch file.
    pub fn read(&self, engine: &Engine, entry: &Entry) -> (Readiness, Option<Call>) {
        let made = self.recipe.make(entry, engine.tokenizer().has_languages());
        rows::note_data_key(&made);
        let meta = made.row.as_ref().map_or_else(|_| Map::new(), |row| row.meta.clone());
        let row = made.row.map_err(anyhow::Error::from);
        let readiness =
            row.and_then(|row| self.prepare(engine, row, entry, made.call.as_ref())).unwrap_or_else(|error| {
                let mut record = engine.blank_record();
                record.id = entry.id();
                record.meta = meta;
                record.error =
                    Some(format!("{}: {}", entry.place(), spelling::describe(&error, spelling::as_key_and_flag)));
                Readiness::Failed(record.into())
            });
        (readiness, made.call)
    }

    fn prepare(&self, engine: &Engine, written: JsonRow, entry: &Entry, call: Option<&Call>) -> Result<Readiness> {
        let mut row = rows::open(written, engine, Path::new(""))?;
        if let Some(call) = call {
            call.adjust(&mut row.settings, engine.tokenizer());
        }
        rows::identify(&mut row, entry, self.base_seed);
        let has_derived_seed = row.settings.seed == Some(-1);
        Ok(Readiness::Ready { prepared: engine.prepare(row)?.into(), has_derived_seed })
    }
}
