//! Rows as people have them, and records as people want them.
//!
//! [`read`] streams the [`Entry`]s of a file. A [`Recipe`] makes the engine's row from each. A [`View`] writes a record
//! as a line of a table, or with only some of its fields.

mod entry;
mod header;
mod json;
mod quoting;
mod read;
mod recipe;
mod row_settings;
mod table;
mod view;

pub use entry::{Entry, Format, Preamble};
pub use read::read;
pub use recipe::{Answers, Example, Recipe};
pub use view::View;
