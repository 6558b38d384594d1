//! From an entry of the input to a prepared row, or to the record of why there is none.

use api::BatchLine;
use dataset::{Entry, Example};
use engine::{Failure, Prepared, Record, Task};
use serde_json::Map;

use crate::notes;
use crate::rows::RowMaker;

pub(super) enum Readiness {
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

/// Also gives the entry's request, if it is a line of an OpenAI Batch file.
pub(super) fn read(maker: &RowMaker, entry: &Entry) -> (Readiness, Option<BatchLine>) {
    let _preparing = maker.access.observer.begin(Task::Prepare);
    let Example { row, mut batch_line, .. } = maker.example(entry);
    let meta = row.as_ref().map_or_else(|_| Map::new(), |row| row.meta.clone());
    let row = row.and_then(|written| maker.row(written, entry, batch_line.as_ref()));
    let has_derived_seed = row.as_ref().is_ok_and(|row| row.settings.seed == Some(-1));
    let readiness = match row.and_then(|row| maker.engine.prepare(row)) {
        Ok(prepared) => {
            batch_line.iter_mut().for_each(|line| line.begin(&prepared));
            Readiness::Ready { prepared: prepared.into(), has_derived_seed }
        }
        Err(error) => {
            let mut record = maker.engine.blank_record();
            record.id = entry.id();
            record.meta = meta;
            record.error.insert(Failure::from(error)).locate(&entry.place(), notes::in_row(maker.access));
            Readiness::Failed(record.into())
        }
    };
    (readiness, batch_line)
}
