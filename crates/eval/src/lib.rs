//! How right a set-up's answers are, and whether another's are really better.
//!
//! A [`Tally`] takes one set-up's [`Answer`]s, and keeps only a few numbers for each in memory. A [`Report`] compares
//! the tallies row by row, and gives the result as a table, as JSON or as a page.

mod answer;
mod calls;
mod chart;
mod chrf;
mod comparison;
mod confusion;
mod figures;
mod groups;
mod html;
mod json_fields;
mod labels;
mod metric;
mod report;
mod rouge;
mod table;
mod tally;

pub use answer::{Answer, Finding, Loss, comparable};
pub use calls::Call;
pub use html::{InputFile, Provenance, html};
pub use labels::Labels;
pub use metric::{Kind, Metric};
pub use report::Report;
pub use table::table;
pub use tally::{Name, Tally};
