//! Anthropic's Messages API.

pub(crate) mod request;
pub(crate) mod writer;
