//! Adapters: one that is open, and the store of those that an engine has.

mod adapter;
pub(crate) mod signature;
mod store;

pub use adapter::Adapter;
pub(crate) use store::AdapterStore;
