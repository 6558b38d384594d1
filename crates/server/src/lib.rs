//! An [`Engine`](engine::Engine) behind OpenAI's HTTP API.
//!
//! It prints nothing and installs no signal handler. Its log goes to an [`Observer`](engine::Observer), and a
//! [`Stopper`] ends it.

mod adapter_routes;
mod adapters;
mod admission;
mod body;
mod budget;
mod completions;
mod connections;
mod guard;
mod heads;
mod lanes;
mod metrics;
mod options;
mod refusal;
mod routes;
mod rows;
mod server;
mod state;
mod tokenizing;
mod trace;

pub use options::{Options, ServedAdapter};
pub use server::{Server, Stopper};
