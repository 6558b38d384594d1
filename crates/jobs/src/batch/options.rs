//! What a batch is asked to do.

use std::io::{Read, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use dataset::Reading;
use engine::{Error, Purpose, Record};
use serde_json::{Map, Value};

/// Many rows through one loaded model, with their records in the order of the input.
#[non_exhaustive]
pub struct Batch {
    /// Where the rows come from.
    pub input: RowsFrom,
    /// How to read them.
    pub reading: Reading,
    /// Settings and `lora`, as keys that every row has unless it has its own.
    pub keys: Map<String, Value>,
    /// What every row must give. A row whose model gives something else fails.
    pub purpose: Option<Purpose>,
    /// If there are any, a generator chooses the likeliest of them. For a classifier, the names of labels that have none.
    pub labels: Vec<String>,
    /// Where their records go.
    pub output: RecordsTo,
    /// Jinja that makes the prompt from a row's columns.
    pub template: Option<String>,
    /// If there are any, only these fields of each record and these columns of its row are written.
    pub fields: Vec<String>,
    /// Which of the rows run.
    pub shard: Shard,
    /// Only so many of the input's first rows count.
    pub limit: Option<NonZeroUsize>,
}

impl Batch {
    /// For all rows, with whole records.
    pub fn new(input: RowsFrom, output: RecordsTo) -> Self {
        Self {
            input,
            reading: Reading::default(),
            keys: Map::new(),
            purpose: None,
            labels: Vec::new(),
            output,
            template: None,
            fields: Vec::new(),
            shard: Shard::default(),
            limit: None,
        }
    }
}

/// Where a batch's rows come from.
pub enum RowsFrom {
    /// A file of JSON Lines, JSON, CSV, TSV, Parquet, Arrow or `.xlsx`, a `.txt` file with a prompt on each line, or a
    /// folder of the `datasets` library.
    File(PathBuf),
    /// JSON Lines or an Arrow stream. Each row runs as soon as it has come.
    Stream(Box<dyn Read + Send>),
}

/// Where a batch's records go.
pub enum RecordsTo {
    /// JSON Lines, or a table if it is named as one.
    File(PathBuf, Existing),
    /// JSON Lines.
    Stream(Box<dyn Write>),
    /// It is called with each whole record. Its error ends the batch.
    Function(TakeRecord),
}

/// What [`RecordsTo::Function`] holds.
pub type TakeRecord = Box<dyn FnMut(&Record) -> Result<(), Error>>;

/// What to do if an output has records already.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Existing {
    /// Fail.
    Keep,
    /// Go on after them, if they are those that this batch would have written.
    Resume,
    /// Replace them.
    Overwrite,
}

/// `I/N` takes the rows whose ordinals leave the remainder I, so `0/N` and `N/N` are the same. The default takes all.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 1, count: 1 }
    }
}

impl Shard {
    pub(crate) fn takes(self, ordinal: usize) -> bool {
        ordinal % self.count == self.index % self.count
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index), Ok(count @ 1..))) if index <= count => Ok(Self { index, count }),
            _ => Err("not I/N with I at most N, such as 2/8"),
        }
    }
}
