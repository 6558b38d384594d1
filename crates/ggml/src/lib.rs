//! The safe subset of ggml that runner uses, and the only crate that names `ggml-sys`.
//!
//! A failed ggml assertion aborts the process, so callers check shapes, types and indices before they get here.

#![allow(unsafe_code)]

mod codec;
mod context;
mod device;
mod executor;
mod graph;
mod memory;
mod ops;
mod plan;
mod stepper;
mod system;
mod tensor;
mod trial;

pub use codec::{Codec, usable_importance};
pub use device::Device;
pub use executor::Executor;
pub use graph::Graph;
pub use memory::{Arena, Resident};
pub use stepper::Stepper;
pub use system::{check_cpu, cpu_features, on_error_log, on_fatal_error, version};
pub use tensor::Tensor;

/// Why ggml could not do its work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("this binary was built for a CPU with {0}, which this one lacks; build runner on this machine")]
    MissingCpuFeature(&'static str),
    #[error("the device {0} could not be started")]
    DeviceStart(String),
    #[error("{device} is out of memory: {bytes} more bytes were needed")]
    DeviceMemory { device: String, bytes: usize },
    #[error("there is not enough memory for the intermediate results of a pass")]
    GraphMemory,
    #[error("{device} computes wrongly: {operation} is off by {:.0}% there; try another driver", error * 100.0)]
    WrongResult { device: String, operation: String, error: f32 },
    #[error("the computation failed with ggml status {0}")]
    Compute(i32),
}
