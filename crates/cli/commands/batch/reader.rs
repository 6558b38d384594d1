//! From a line of input to a prepared row, or to the record of why there is none.

use std::path::Path;

use anyhow::{Result, anyhow};
use engine::{Engine, JsonRow, Prepared, Record, Row};
use serde_json::{Map, Value};

use super::input::Line;
use crate::{rows, spelling};

pub struct Reader {
    pub is_plain_text: bool,
    /// What the seeds of rows without their own are counted from.
    pub base_seed: u32,
}

pub enum Entry {
    Ready { prepared: Box<Prepared>, has_derived_seed: bool },
    Failed(Box<Record>),
}

impl Entry {
    /// As far as it is known before the row runs.
    pub fn record(&self) -> &Record {
        match self {
            Self::Ready { prepared, .. } => prepared.record(),
            Self::Failed(record) => record,
        }
    }
}

/// A line's row, or why it has none, and its id if it gives one.
struct Parsed {
    id: Option<Value>,
    row: Result<JsonRow>,
}

impl Reader {
    fn parse(&self, line: &Line) -> Parsed {
        let failed = |error| Parsed { id: None, row: Err(error) };
        let object = match &line.text {
            Ok(text) if self.is_plain_text => Ok(Map::from_iter([("prompt".into(), text.as_str().into())])),
            Ok(text) => engine::parse_object(text),
            Err(error) => return failed(anyhow!("{error}")),
        };
        let mut object = match object {
            Ok(object) => object,
            Err(error) => return failed(error.into()),
        };
        let id = object.shift_remove("id").filter(|id| !id.is_null());
        if id.as_ref().is_some_and(|id| id.is_f64() && id.as_f64().is_some_and(|id| id.abs() > 9e15)) {
            return failed(anyhow!("the id is too large a number to come back unchanged; give it as a string"));
        }
        Parsed { id, row: JsonRow::new(object).map_err(Into::into) }
    }

    /// The id that the line's record gets.
    pub fn id_of(&self, line: &Line) -> Value {
        self.parse(line).id.unwrap_or(line.number.into())
    }

    pub fn read(&self, engine: &Engine, line: &Line) -> Entry {
        let Parsed { id, row } = self.parse(line);
        // The ordinal and not the line number, so that blank lines change nothing.
        let name = id.as_ref().map_or(line.ordinal.to_string(), Value::to_string);
        let id = id.unwrap_or(line.number.into());
        let meta = row.as_ref().map_or_else(|_| Map::new(), |row| row.meta.clone());
        let row = row.and_then(|row| rows::open(row, engine, Path::new("")));
        row.and_then(|row| self.prepare(engine, row, &id, &name)).unwrap_or_else(|error| {
            let mut record = engine.blank_record();
            record.id = id;
            record.meta = meta;
            record.error =
                Some(format!("line {}: {}", line.number, spelling::describe(&error, spelling::as_key_and_flag)));
            Entry::Failed(record.into())
        })
    }

    fn prepare(&self, engine: &Engine, mut row: Row, id: &Value, name: &str) -> Result<Entry> {
        row.id = id.clone();
        // -s is the base of the rows' seeds, and not the seed of each.
        let has_derived_seed = *row.settings.seed.get_or_insert(-1) == -1;
        row.fallback_seed = Some(rows::derive_seed(self.base_seed, name));
        Ok(Entry::Ready { prepared: engine.prepare(row)?.into(), has_derived_seed })
    }
}
