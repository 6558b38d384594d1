//! F32 functions that give the same bits on every system, which the C library's do not.
//!
//! They are computed in F64 and rounded, so they are nearly always the nearest F32.

/// The natural logarithm.
pub fn ln(x: f32) -> f32 {
    libm::log(x.into()) as f32
}

/// `base` to the power of `exponent`.
pub fn pow(base: f32, exponent: f32) -> f32 {
    libm::pow(base.into(), exponent.into()) as f32
}
