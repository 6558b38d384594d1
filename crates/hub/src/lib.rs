//! Fetches from the Hugging Face hub into the cache that the Python client uses too.

mod cache;
mod client;
mod contents;
mod error;
mod files;
mod observer;
mod repo;
mod repo_id;
mod request;

pub use cache::{lock, own_cache};
pub use error::Error;
pub use files::{folder_of, write_atomically, write_checked};
pub use observer::{Observer, Progress, Task};
pub use repo::{Access, Repo};
pub use repo_id::RepoId;
