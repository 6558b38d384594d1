//! Rows in JSON: on a line, or in an array.

use std::cell::Cell;
use std::fmt;
use std::io::{BufReader, Read};

use engine::Error;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use text::json::Marking;

use crate::Entry;
use crate::entry::refusal;
use crate::metered::Metered;

/// A row's keys. One that comes twice is an error, since either value could be meant.
struct Object {
    keys: Result<Map<String, Value>, String>,
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Self { keys: Ok(Map::new()) })
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a JSON object such as {\"prompt\": \"...\"}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, _>()? {
            if let Ok(keys) = &mut self.keys
                && keys.insert(key.clone(), value).is_some()
            {
                self.keys = Err(format!("not a valid row: the key {key:?} comes twice"));
            }
        }
        Ok(self)
    }
}

/// Parses one line of JSON Lines.
pub(crate) fn parse_object(line: &str) -> Result<Map<String, Value>, Error> {
    match text::json::parse::<Object>(line.as_bytes()) {
        Ok(object) => object.keys.map_err(Error::Input),
        // The parser sees one line, so its own line number would mislead.
        Err(error) => refusal(format!("not a valid row: {error}").replace(" at line 1 column ", " at column ")),
    }
}

struct Items<'a> {
    take: &'a mut dyn FnMut(Entry) -> bool,
    bytes_of_row: &'a Cell<usize>,
    has_enough: bool,
}

impl<'de> Visitor<'de> for &mut Items<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut ordinal = 0;
        while !self.has_enough
            && let Some(Object { keys }) = items.next_element()?
        {
            ordinal += 1;
            self.bytes_of_row.set(0);
            self.has_enough = !(self.take)(Entry::new(ordinal, None, keys));
        }
        Ok(())
    }
}

pub(crate) fn read_array(input: impl Read, take: &mut dyn FnMut(Entry) -> bool) -> Result<(), Error> {
    let bytes_of_row = &Cell::new(0);
    let mut items = Items { take, bytes_of_row, has_enough: false };
    let marked = Marking::new(BufReader::new(Metered { input, count: bytes_of_row }));
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(marked));
    match parser.deserialize_seq(&mut items).and_then(|()| parser.end()) {
        Err(error) if !items.has_enough => refusal(format!("it is not a valid JSON array of rows: {error}")),
        _ => Ok(()),
    }
}
