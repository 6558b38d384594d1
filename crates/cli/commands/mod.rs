//! One module for each thing that `runner` can be asked to do.

mod batch;
pub mod bench;
mod chat;
pub mod check;
pub mod completions;
pub mod convert;
pub mod diff;
pub mod eval;
pub mod generate;
pub mod inspect;
pub mod perplexity;
pub mod serve;
pub mod tokenize;
