//! Everything that can differ between two generations with one loaded model.

mod check;
pub(crate) mod declaration;
mod define;
mod keys;
pub(crate) mod layers;
pub(crate) mod list;
mod preset;
mod request;
mod rules;
pub(crate) mod values;
