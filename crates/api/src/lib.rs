//! OpenAI's and Anthropic's APIs, without their transport: for a server, and for Batch files.
//!
//! [`Call::parse`] turns a request's body into a row's keys, and [`Call::rows`] completes the row that is made from them.
//! A [`Response`] turns the rows' events and records into the answer, whole or in chunks. The Responses API and the
//! Messages API are translations: their requests become chat completions, and a chat's reply becomes their blocks.
//! A [`HeadCall`] is a request for embeddings, a ranking or labels.

mod batch_line;
mod blocks;
mod body;
mod call;
mod choice;
mod fields;
mod heads;
mod logprobs;
mod messages;
mod problem;
mod response;
mod responses;
mod route;
mod usage;

pub use batch_line::BatchLine;
pub use call::Call;
pub use fields::Fields;
pub use heads::{HeadCall, HeadRoute};
pub use problem::Problem;
pub use response::{Chunk, Response};
pub use route::Route;
pub use usage::Usage;
