//! From a line of input to a request, or to the record of why there is none.

use std::path::Path;

use anyhow::Result;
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

impl Reader {
    pub fn read(&self, engine: &mut Engine, Line { number, ordinal, text }: &Line) -> Entry {
        let (mut id, mut meta, mut derived_seed) = (None, Map::new(), false);
        let mut prepare = || {
            let text = text.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
            let mut row = Row::new(Prompt::Text(text.clone()));
            if !self.plain_text {
                let mut object = row::parse_object(text)?;
                id = object.shift_remove("id").filter(|id| !id.is_null());
                if id.take_if(|id| id.is_f64() && id.as_f64().is_some_and(|id| id.abs() > 9e15)).is_some() {
                    anyhow::bail!("the id is too large a number to come back unchanged; give it as a string");
                }
                row = Row::from_object(object, engine.resolver.spellings())?;
            }
            meta = row.meta.clone();
            row.settings.entry("seed").or_insert((-1).into());
            // The ordinal and not the line number, so that blank lines change nothing.
            let name = id.as_ref().map_or(ordinal.to_string(), Value::to_string);
            engine.prepare(&row, Path::new(""), || {
                derived_seed = true;
                derive_seed(self.base_seed, &name)
            })
        };
        let prepared = prepare().map_err(|error| format!("line {number}: {error:#}"));
        let id = id.unwrap_or((*number).into());
        let prepared = match prepared {
            Ok(mut prepared) => {
                prepared.record.id = id;
                Ok(prepared)
            }
            Err(error) => {
                let mut record = Record::new(engine.load_time);
                (record.id, record.meta, record.error) = (id, meta, Some(error));
                Err(record)
            }
        };
        Entry { line: *number, prepared, derived_seed }
    }
}
