//! Adapters: one that is open, and the store of those that an engine has.

pub(crate) mod adapter;
pub(crate) mod signature;
pub(crate) mod store;
