//! Multiplication with F32, F16 and BF16 values, for matrices and for attention. Nothing here rounds an activation.

pub(crate) mod dots;
pub(crate) mod matrix;
pub(crate) mod weighted;
