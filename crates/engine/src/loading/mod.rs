//! What a loaded engine holds: the model as adapters change it, its limits, and the work that it keeps in files.

pub(crate) mod guess_table;
pub(crate) mod hash;
pub(crate) mod loaded;
pub(crate) mod memory;
pub(crate) mod merge;
pub(crate) mod saved_work;
pub(crate) mod variant;
