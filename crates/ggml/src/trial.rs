//! A quick comparison of a device with the CPU. A driver can be wrong without any error, as lavapipe is with
//! cooperative matrices.

use std::rc::Rc;

use gguf::TensorType;

use crate::{Arena, Codec, Device, Error, Executor, Graph};

/// The side of the square matrix that is multiplied by.
const SIZE: usize = 256;
/// Back ends have other kernels for one token, for a few and for many.
const TOKENS: [usize; 3] = [1, 8, 100];
/// Rounding the input to bytes costs under 1%. A fault costs far more.
const LARGEST_ERROR: f32 = 0.05;

/// Values between -1 and 1 that look random.
fn scattered(count: usize, seed: u32) -> Vec<f32> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(next(&seed), next).take(count).map(|state| state as i32 as f32 / i32::MAX as f32).collect()
}

/// The largest difference, as a share of the largest right value.
fn relative_error(found: &[f32], right: &[f32]) -> f32 {
    // A NaN is the largest in this order.
    let largest = |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0);
    largest(&mut found.iter().zip(right).map(|(found, right)| found - right)) / largest(&mut right.iter().copied())
}

impl Device {
    /// Multiplies some matrices here and on the CPU, and fails if the results differ.
    pub fn try_out(self) -> Result<(), Error> {
        let mut executor = Executor::new(Some(self))?;
        self.compare(|graph, output| executor.compute(0, graph, Some(output), Vec::new()))
    }

    fn compare(self, mut run: impl FnMut(Graph, crate::Tensor) -> Result<Vec<f32>, Error>) -> Result<(), Error> {
        let mut arena = Arena::new(self);
        let input = scattered(SIZE * TOKENS[2], 1);
        let kinds = [TensorType::F32, TensorType::F16, TensorType::Q8_0, TensorType::Q4_0];
        for kind in kinds.into_iter().filter(|&kind| self.can_multiply(kind, [SIZE; 2])) {
            let codec = Codec::of(kind).expect("ggml computes with the type");
            let mut weights = scattered(SIZE * SIZE, 2);
            // Words, so that the blocks are aligned.
            let mut words = vec![0u32; kind.row_bytes(SIZE * SIZE).expect("whole blocks") / 4];
            let stored = bytemuck::cast_slice_mut(&mut words);
            codec.encode(&weights, stored);
            codec.decode(stored, &mut weights);
            let matrix = Rc::new(arena.matrix(kind, [SIZE; 2])?);
            matrix.write(0, stored);
            let right = products(&weights, &input);
            for tokens in TOKENS {
                let mut graph = Graph::default();
                let weights = graph.resident(&matrix);
                let input = graph.input(TensorType::F32, &[SIZE, tokens], &input[..SIZE * tokens]);
                let product = graph.mul_mat(weights, input, true);
                let error = relative_error(&run(graph, product)?, &right[..SIZE * tokens]);
                if error.is_nan() || error > LARGEST_ERROR {
                    let operation = format!("a {kind} matrix times {tokens} tokens");
                    return Err(Error::WrongResult { device: self.name(), operation, error });
                }
            }
        }
        Ok(())
    }
}

/// Each token's product with each row.
fn products(weights: &[f32], input: &[f32]) -> Vec<f32> {
    let dot = |row: &[f32], token: &[f32]| row.iter().zip(token).map(|(weight, value)| weight * value).sum();
    input.chunks(SIZE).flat_map(|token| weights.chunks(SIZE).map(move |row| dot(row, token))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_value_in_a_wide_product_is_found() {
        let cpu = Device::all().pop().unwrap();
        cpu.try_out().unwrap();
        let mut executor = Executor::new(None).unwrap();
        for damage in [5.0, f32::NAN] {
            let failure = cpu.compare(|graph, output| {
                let mut values = executor.compute(0, graph, Some(output), Vec::new())?;
                if let Some(value) = values.get_mut(SIZE * 70) {
                    *value += damage;
                }
                Ok(values)
            });
            assert!(failure.unwrap_err().to_string().contains("F32 matrix times 100 tokens"));
        }
    }
}
