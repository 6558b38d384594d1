//! OpenAI's completions API, without its transport: for a server, and for Batch files.
//!
//! [`Call::parse`] turns a request's body into a row's keys, and [`Call::rows`] completes the row that is made from them.
//! A [`Response`] turns the rows' text and records into the answer, whole or in chunks.

mod batch_line;
mod call;
mod choice;
mod literal;
mod logprobs;
mod reply;
mod response;
mod tool_calls;
mod tools;

pub use batch_line::BatchLine;
pub use call::{Call, Route};
pub use response::{Response, Usage};
