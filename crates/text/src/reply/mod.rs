//! Reads a chat model's reply, as it comes, into its thinking, its answer and its calls of tools.
//!
//! A [`Format`] describes how a model writes replies. It is the `response_template` of the model's tokenizer, as
//! transformers defines that, or else the forms of `forms.json`. A [`Reader`] follows one reply by that description.

mod arguments;
mod body;
mod delimiter;
mod format;
mod literal;
mod message;
mod reader;
mod region;

pub use arguments::function_of;
pub use format::{Format, Thinking};
pub use message::{Call, Delta, Reply};
pub use reader::{Options, Reader};
