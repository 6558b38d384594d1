//! Whole jobs: a [`Batch`], an [`Evaluation`], a [`Check`], a [`Diff`], a [`Perplexity`] and a [`Conversion`].
//!
//! Each is a value that says what to do, and a method that does it. A [`Setup`] says which model it runs on. No job prints
//! anything: notes and progress go to the [`Observer`](engine::Observer) in the set-up's `access`.

#[macro_use]
mod errors;

mod agreement;
mod batch;
mod calibration;
mod check;
mod conversion;
mod data_file;
mod dialogue;
mod diff;
mod evaluation;
mod labels;
mod notes;
mod perplexity;
mod records;
mod rows;
mod setup;
mod shared_keys;
mod sink;
mod texts;

pub use batch::options::{Batch, Existing, RecordsTo, RowsFrom, Shard, TakeRecord};
pub use batch::running::Summary;
pub use calibration::options::{Calibration, CalibrationData};
pub use check::Check;
pub use check::outcome::{Outcome, Verdict};
pub use conversion::Conversion;
pub use convert::OutType;
pub use dataset::Reading;
pub use dialogue::Dialogue;
pub use diff::comparison::Explanation;
pub use diff::{Diff, Other};
pub use engine::{Access, Error, PartialSettings, Scaled};
pub use eval::{Metric, Report, Tally};
pub use evaluation::Findings;
pub use evaluation::contender::Contender;
pub use evaluation::options::{Bound, Evaluation, Labels};
pub use perplexity::{Perplexity, Scores};
pub use records::{purpose_of_fields, some_fields};
pub use rows::row_with_keys;
pub use setup::{ModelSource, Setup};
pub use texts::{read_text, setting_from_text, text_of, without_line_end};
