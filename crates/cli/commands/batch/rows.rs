//! From a line of input to a request, or to the record of why there is none.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::input::Line;
use crate::engine::{Engine, Prepared};
use crate::record::Record;
use crate::row::{self, Prompt, Row};

pub struct Reader {
    pub plain_text: bool,
    /// What the seeds of rows without their own are counted from.
    pub base_seed: u32,
}

/// A line that is ready to run, or that has failed already.
pub struct Entry {
    pub line: usize,
    pub prepared: Result<Prepared, Record>,
    pub derived_seed: bool,
}

/// The seed for a row or a check case called `name`. Stored outputs depend on it, so it must not change.
pub fn derive_seed(base: u32, name: &str) -> u32 {
    base.wrapping_add(xxh3_64(name.as_bytes()) as u32)
}

/// A line's row, or why it has none, and its id if it gives one.
struct Parsed {
    id: Option<Value>,
    row: Result<Row>,
}

impl Reader {
    fn parse(&self, engine: &Engine, line: &Line) -> Parsed {
        let failed = |error| Parsed { id: None, row: Err(error) };
        let text = match &line.text {
            Ok(text) => text,
            Err(error) => return failed(anyhow!("{error}")),
        };
        if self.plain_text {
            return Parsed { id: None, row: Ok(Row::new(Prompt::Text(text.clone()))) };
        }
        let mut object = match row::parse_object(text) {
            Ok(object) => object,
            Err(error) => return failed(error),
        };
        let id = object.shift_remove("id").filter(|id| !id.is_null());
        if id.as_ref().is_some_and(|id| id.is_f64() && id.as_f64().is_some_and(|id| id.abs() > 9e15)) {
            return failed(anyhow!("the id is too large a number to come back unchanged; give it as a string"));
        }
        Parsed { id, row: Row::from_object(object, engine.resolver.spellings()) }
    }

    /// The id that the line's record gets.
    pub fn id_of(&self, engine: &Engine, line: &Line) -> Value {
        self.parse(engine, line).id.unwrap_or(line.number.into())
    }

    pub fn read(&self, engine: &mut Engine, line: &Line) -> Entry {
        let Parsed { id, row } = self.parse(engine, line);
        // The ordinal and not the line number, so that blank lines change nothing.
        let name = id.as_ref().map_or(line.ordinal.to_string(), Value::to_string);
        let id = id.unwrap_or(line.number.into());
        let meta = row.as_ref().map_or_else(|_| Map::new(), |row| row.meta.clone());
        let mut derived_seed = false;
        let prepared = row.and_then(|mut row| {
            row.settings.entry("seed").or_insert((-1).into());
            engine.prepare(&row, Path::new(""), || {
                derived_seed = true;
                derive_seed(self.base_seed, &name)
            })
        });
        let prepared = match prepared {
            Ok(mut prepared) => {
                prepared.record.id = id;
                Ok(prepared)
            }
            Err(error) => {
                let mut record = Record::new(engine.load_time);
                record.id = id;
                record.meta = meta;
                record.error = Some(format!("line {}: {error:#}", line.number));
                Err(record)
            }
        };
        Entry { line: line.number, prepared, derived_seed }
    }
}
