//! The engine's thread, on which the scheduler runs the rows.

pub(crate) mod benchmark;
pub(crate) mod placement;
pub(crate) mod startup;
pub(crate) mod stream;
pub(crate) mod worker;
