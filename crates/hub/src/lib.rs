//! Fetches from the Hugging Face hub into the cache that the Python client uses too.
//!
//! The `hf-hub` crate (1.0) is not used. It ignores `HF_HUB_OFFLINE`, takes `~` and `$NAME` in the cache's variables
//! literally, follows only relative redirects, and always brings an async runtime and the Xet client.

mod cache;
mod client;
mod environment;
mod error;
mod gguf_files;
mod repo;
mod repo_id;
mod request;
mod token;

pub use cache::{lock, own_cache};
pub use error::Error;
pub use repo::{Access, Repo};
pub use repo_id::RepoId;
