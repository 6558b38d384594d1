//! OpenAI's Responses API.

pub(crate) mod request;
pub(crate) mod writer;
