//! Decoders, encoders and encoder-decoders behind one forward pass.
//!
//! A [`Model`] is immutable. A [`Session`] holds the KV cache, and computes the logits that a [`Batch`] asks for.
//! Sequences are chains of [`Node`]s, so callers never compute a position or a mask.

mod adapter;
mod batch;
mod block;
mod error;
mod families;
mod head_config;
mod layers;
mod loader;
mod lowering;
mod matrix;
mod model;
mod network;
mod node;
mod outputs;
mod pass;
mod reading;
mod recurrence;
mod session;
mod stack;
mod storage;
mod walk;
mod window;

pub use adapter::{Adapter, AdapterFile, Adapters, Merged, MergedTensor};
pub use batch::{Batch, Prefill, Ticket};
pub use error::Error;
pub use families::{Checkpoint, ConfigJson, Family, Side, Treatment};
pub use head_config::{HeadConfig, Nonlinearity, Pooling, Purpose};
pub use kernels::{CacheType, Isa, Pool};
pub use model::Model;
pub use node::Node;
pub use outputs::Outputs;
pub use pass::Offload;
pub use reading::{Reading, Text};
pub use session::{Options, Session, SideEncoding};
pub use walk::{Course, Passage, Walk};

/// A token's id in the vocabulary.
pub type Token = u32;
