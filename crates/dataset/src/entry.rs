//! The forms that a file of rows can have, and one row of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use engine::{Error, Setting};
use serde_json::{Map, Value};

/// The key under which a row gives settings that cannot be taken for data.
pub(crate) const SETTINGS: &str = "settings";
pub(crate) const MAX_ROW_BYTES: usize = 16 << 20;

/// The advice for bytes that are not UTF-8.
pub(crate) const OTHER_ENCODING: &str =
    "save the file as UTF-8, or give {encoding} windows-1252 if Excel saved it on Windows in a Western language";

pub(crate) fn refusal<T>(problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Input(problem.into()))
}

/// The form of a file.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Format {
    /// JSON Lines, or a JSON array of rows.
    Json,
    /// One prompt on each line.
    Text,
    /// A table with commas or semicolons.
    Csv,
    /// A table with tabs.
    Tsv,
    /// Parquet.
    Parquet,
    /// An Excel workbook.
    Xlsx,
}

impl Format {
    /// The form that the ending of a file's name stands for, or the ending before `.gz`.
    pub fn of(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("txt") => Self::Text,
            Some("csv") => Self::Csv,
            Some("tsv" | "tab") => Self::Tsv,
            Some("parquet" | "pq") => Self::Parquet,
            Some("xlsx") => Self::Xlsx,
            Some("gz") => Self::of(&path.with_extension("")),
            _ => Self::Json,
        }
    }

    /// The usual delimiter, if it is a table.
    pub(crate) fn delimiter(self) -> Option<u8> {
        match self {
            Self::Csv => Some(b','),
            Self::Tsv => Some(b'\t'),
            _ => None,
        }
    }

    /// Whether it has columns.
    pub fn is_table(self) -> bool {
        self.delimiter().is_some() || self.is_typed()
    }

    /// Whether its cells have types. Such a file is written at once, and not a line at a time.
    pub fn is_typed(self) -> bool {
        matches!(self, Self::Parquet | Self::Xlsx)
    }
}

/// One row of a file, as it stands there.
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// Its place among the rows, from 1.
    pub ordinal: usize,
    /// Its keys or its columns with their values, or why it cannot be read.
    pub keys: Result<Map<String, Value>, String>,
    /// The line on which it begins. The items of a JSON array have none.
    pub(crate) line: Option<usize>,
    pub(crate) is_of_table: bool,
    /// The cells of a table's row that cannot be read, as far as they can be told apart.
    pub(crate) salvaged: Map<String, Value>,
    /// Whether it cannot be read because it is not UTF-8.
    pub(crate) has_other_encoding: bool,
}

impl Entry {
    /// A row of a file that is no table.
    pub(crate) fn new(ordinal: usize, line: Option<usize>, keys: Result<Map<String, Value>, String>) -> Self {
        Self { ordinal, keys, line, is_of_table: false, salvaged: Map::new(), has_other_encoding: false }
    }

    /// Its keys, or why it cannot be read and what would help.
    pub fn readable(&self) -> Result<&Map<String, Value>, Error> {
        self.keys.as_ref().map_err(|problem| match self.has_other_encoding {
            true => Error::advising(problem, OTHER_ENCODING),
            false => Error::Input(problem.clone()),
        })
    }

    /// Its keys or its cells, for an output that shows them whether or not the row could be read.
    pub fn values(&self) -> &Map<String, Value> {
        self.keys.as_ref().unwrap_or(&self.salvaged)
    }

    /// What it has in the column or under the key that `name` stands for, as text.
    pub fn text_under(&self, name: &str) -> Result<Option<String>, Error> {
        let value = find_column(self.values().keys(), name).map_err(Error::Input)?.map(|key| &self.values()[key]);
        Ok(value.filter(|value| !value.is_null()).map(|value| text::json::to_text(value).into()))
    }

    /// Its keys and values, with those in the objects that may hold settings.
    pub(crate) fn possible_settings(&self) -> impl Iterator<Item = (&String, &Value)> {
        let nested = [SETTINGS, "body"].into_iter().filter_map(|key| self.values().get(key)?.as_object());
        [self.values()].into_iter().filter(|_| !self.is_of_table).chain(nested).flatten()
    }

    /// The files that its settings may be read from.
    pub fn named_files(&self) -> impl Iterator<Item = &Path> {
        let naming = self.possible_settings().filter(|(key, _)| Setting::from_file_key(key).is_some());
        naming.filter_map(|(_, path)| path.as_str().map(Path::new))
    }

    /// Where it is, for a message: `line 3`, or `row 3`.
    pub fn place(&self) -> String {
        match self.line {
            Some(line) => format!("line {line}"),
            None => format!("row {}", self.ordinal),
        }
    }

    /// The id of a row that gives none. In a table, a title or an empty row must not change it.
    pub(crate) fn default_id(&self) -> Value {
        self.line.filter(|_| !self.is_of_table).unwrap_or(self.ordinal).into()
    }
}

/// What a file has beside its rows.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Preamble {
    /// The names in a table's header.
    pub columns: Vec<String>,
    /// What was passed over or assumed. Users should see these.
    pub notes: Vec<String>,
    /// The columns that hold dates or times, which rows have as text in ISO 8601.
    pub times: BTreeSet<String>,
    /// The columns of Parquet or Arrow with objects whose null fields may stand for keys that they never had.
    pub padded: BTreeSet<String>,
    /// For each `ClassLabel` column, the names of its numbers in order. Rows have the names.
    pub class_names: BTreeMap<String, Vec<String>>,
}

/// Whether two names differ only in case, or in what stands between their words. A template can write only `_` there.
pub fn are_alike(a: &str, b: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "_");
    plain(a) == plain(b)
}

/// The one of `names` that `wanted` stands for: itself, or else the only one that is like it.
pub(crate) fn find_column<'a>(
    names: impl IntoIterator<Item = &'a String>,
    wanted: &str,
) -> Result<Option<&'a String>, String> {
    let alike: Vec<_> = names.into_iter().filter(|name| are_alike(name, wanted)).collect();
    match (alike.iter().find(|name| **name == wanted), &alike[..]) {
        (Some(exact), _) => Ok(Some(exact)),
        (None, [first, second, ..]) => Err(format!("both the columns {first:?} and {second:?} could be {wanted:?}")),
        (None, _) => Ok(alike.first().copied()),
    }
}
