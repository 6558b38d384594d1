//! Eight lanes in plain Rust. Quantised weights take `plain.rs` instead.

use std::array::from_fn;

use half::{bf16, f16};

use super::traits::{Lanes, sum_lanes};

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Lanes for Portable {
    const COUNT: usize = 8;
    const REGISTERS: usize = 16;
    type Floats = [f32; 8];
    type Eight = Self;

    fn eight(self) -> Self {
        self
    }

    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    fn splat(self, value: f32) -> [f32; 8] {
        [value; 8]
    }

    fn load_f16(self, values: &[f16]) -> [f32; 8] {
        from_fn(|lane| values[lane].to_f32())
    }

    fn load_bf16(self, values: &[bf16]) -> [f32; 8] {
        from_fn(|lane| values[lane].to_f32())
    }

    fn add(self, a: [f32; 8], b: [f32; 8]) -> [f32; 8] {
        from_fn(|lane| a[lane] + b[lane])
    }

    fn mul(self, a: [f32; 8], b: [f32; 8]) -> [f32; 8] {
        from_fn(|lane| a[lane] * b[lane])
    }

    fn mul_add(self, a: [f32; 8], b: [f32; 8], sum: [f32; 8]) -> [f32; 8] {
        from_fn(|lane| a[lane].mul_add(b[lane], sum[lane]))
    }

    fn max(self, a: [f32; 8], b: [f32; 8]) -> [f32; 8] {
        from_fn(|lane| if a[lane] > b[lane] { a[lane] } else { b[lane] })
    }

    fn sums(self, vectors: [[f32; 8]; 4]) -> [[f32; 4]; 2] {
        [vectors.map(sum_lanes), [0.0; 4]]
    }
}
