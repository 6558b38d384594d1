//! What the kernels compute, one value at a time in plain Rust. Tests hold the SIMD code to it.

mod attention;
pub(crate) mod layouts;
pub(crate) mod products;

pub use attention::attend;
pub use products::product;
