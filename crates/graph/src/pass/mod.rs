//! One graph under construction.
//!
//! Each operation has two lowerings: our kernels, as a ggml custom op, and stock ggml ops when its layer is on a GPU.

mod builder;
mod device_state;
mod device_tensors;
mod interrupt;
mod ops;
mod rows;
mod sites;
mod value;

pub(crate) use builder::Pass;
pub(crate) use device_state::DeviceState;
pub use device_state::Offload;
pub(crate) use interrupt::Interrupt;
pub(crate) use rows::{EarlyRead, Lowered, OwnTokens, Sight};
pub(crate) use sites::{Routing, Site};
pub(crate) use value::{RowAdapters, Value};
