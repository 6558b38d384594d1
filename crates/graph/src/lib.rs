//! Llama-family and T5 models behind one forward pass.
//!
//! A [`Model`] is immutable. A [`Session`] holds the cache, and computes the logits that a [`Batch`] asks for.
//! Sequences are chains of [`Node`]s, so callers never compute a position or a mask.

mod adapter;
mod attention;
mod batch;
mod cache;
mod device_pass;
mod embedding;
mod error;
mod interrupt;
mod linear;
mod llama;
mod loader;
mod matrix;
mod model;
mod node;
mod offload;
mod pass;
mod rope;
mod session;
mod t5;
mod trained_tokens;

pub use adapter::{Adapter, AdapterFile, Adapters};
pub use batch::{Batch, Outputs, Ticket};
pub use error::Error;
pub use kernels::{Isa, Pool, Precision};
pub use model::{ARCHITECTURES, Model};
pub use node::Node;
pub use offload::Offload;
pub use session::{Options, Session};

/// A token's id in the vocabulary.
pub type Token = u32;
