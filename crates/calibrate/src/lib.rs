//! Quantises a model so that it gives the unquantised one's outputs on some data.
//!
//! Both models walk through the data a matrix at a time. Each matrix is moved towards the unquantised model's outputs,
//! given the inputs of the model as quantised so far (GPTAQ, arXiv 2504.02692; Qronos, arXiv 2505.11695). It is then
//! rounded a column at a time, with each column's error spread over those to come (GPTQ, arXiv 2210.17323).
//!
//! All arithmetic is exactly rounded and in a fixed order, so the result has the same bytes on every machine.

// One index runs over several small arrays at once, which the compiler turns into vectors.
#![allow(clippy::needless_range_loop)]

mod balance;
mod cholesky;
mod data;
mod error;
mod experts;
mod fidelity;
mod grid;
mod model;
mod moments;
mod packing;
mod rounding;
mod search;
mod site;

pub use balance::{Outlier, outliers};
pub use data::{Data, distinct_tokens};
pub use error::Error;
pub use fidelity::{Fidelity, Measure};
pub use graph::Passage;
pub use model::{Calibrated, Calibrator};
