//! Rows as people have them, and records as people want them.
//!
//! [`read`] and [`read_file`] stream the [`Entry`]s of a file. A [`Recipe`] makes the engine's row from each. A [`View`]
//! writes a record as a row of a table, or with only some of its fields.

mod answer_path;
mod columnar;
mod entry;
mod folder;
mod header;
mod json;
mod metered;
mod quoting;
mod read;
mod reading;
mod recipe;
mod row_settings;
mod sharegpt;
mod table;
mod typed;
mod view;
mod workbook;

pub use entry::{Entry, Format, Preamble, are_alike};
pub use folder::files_of_split;
pub use read::{read, read_file, running_text};
pub use reading::Reading;
pub use recipe::{Answers, Example, Recipe};
pub use view::View;
