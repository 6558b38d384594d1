//! OpenAI's completions API, without its transport: for a server, and for Batch files.
//!
//! [`Call::parse`] turns a request's body into a row's keys. A [`Choice`] turns one row's text and record into a choice
//! of the response, whole or in chunks, and an [`Envelope`] goes around those.

mod call;
mod choice;
mod envelope;
mod literal;
mod logprobs;
mod reply;
mod tool_calls;
mod tools;

pub use call::{Call, Route};
pub use choice::Choice;
pub use envelope::{Envelope, Usage};
