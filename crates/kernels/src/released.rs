//! The first release's way to multiply, kept for the programs that use it.

#![allow(deprecated)]

use gguf::TensorType;

use crate::{Pool, Projection, Rows, Weights, matmul};

/// The weight types that the first release had kernels for.
#[deprecated(note = "use `gguf::TensorType`")]
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant is the name that GGUF gives the type")]
pub enum Format {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q4_K,
    Q5_K,
    Q6_K,
}

impl Format {
    fn kind(self) -> TensorType {
        use TensorType::*;
        [F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K][self as usize]
    }
}

/// One row times one token at a time, for a type that has no [`Format`].
#[deprecated(note = "`matmul` has a kernel for every type")]
pub trait RowDot: Sync {
    /// Bytes that `prepare` writes for `width` inputs.
    fn prepared_bytes(&self, width: usize) -> usize;
    /// Rounds an input to the type that `dot` takes.
    fn prepare(&self, input: &[f32], prepared: &mut [u8]);
    /// One stored row of `width` values times a prepared input.
    fn dot(&self, width: usize, row: &[u8], prepared: &[u8]) -> f32;
}

/// A row-major weight matrix, read in place.
#[derive(Clone, Copy)]
#[deprecated(note = "use `Weights`")]
pub struct Matrix<'a> {
    /// The kernel to use if the CPU has it.
    pub format: Option<Format>,
    /// What is used otherwise.
    pub fallback: &'a dyn RowDot,
    /// The stored rows.
    pub data: &'a [u8],
    /// The number of inputs.
    pub width: usize,
    /// The number of outputs.
    pub rows: usize,
}

/// One matrix's share of a [`multiply`].
#[derive(Clone, Copy)]
#[deprecated(note = "use `Projection`")]
pub struct Product<'a> {
    /// The weights.
    pub matrix: Matrix<'a>,
    /// Where its input starts in an input row.
    pub input_column: usize,
    /// Where its result starts in an output row.
    pub output_column: usize,
    /// Adds the result times this to the output, instead of replacing it.
    pub add_scaled: Option<f32>,
}

impl<'a> Product<'a> {
    /// A product that reads from column 0 and replaces the output.
    pub fn new(matrix: Matrix<'a>, output_column: usize) -> Self {
        Self { matrix, input_column: 0, output_column, add_scaled: None }
    }
}

/// Computes `products` for the rows of `input` that `tokens` lists, into the same rows of `out`.
#[deprecated(note = "use `matmul`")]
pub fn multiply(pool: &Pool, input: Rows, tokens: &[usize], products: &[Product], out: &mut [f32]) {
    for &Product { matrix, input_column, output_column, add_scaled } in products {
        if let Some(format) = matrix.format {
            let weights = Weights::new(format.kind(), matrix.data, matrix.width);
            matmul(pool, input, tokens, &[Projection { weights, input_column, output_column, add_scaled }], out);
            continue;
        }
        let out_width = out.len() / input.count();
        let row_bytes = matrix.data.len() / matrix.rows;
        let bytes = matrix.fallback.prepared_bytes(matrix.width);
        // Whole words keep the prepared blocks aligned.
        let mut words = vec![0u64; bytes.div_ceil(8)];
        let prepared = &mut bytemuck::cast_slice_mut(&mut words)[..bytes];
        for &token in tokens {
            let input = &input.row(token)[input_column..][..matrix.width];
            matrix.fallback.prepare(input, prepared);
            // Quantising would hide a NaN.
            let is_finite = crate::all_finite(input);
            let cells = &mut out[token * out_width..][..out_width][output_column..][..matrix.rows];
            pool.for_each(cells, row_bytes, |row, cell| {
                let stored = &matrix.data[row * row_bytes..][..row_bytes];
                let sum = if is_finite { matrix.fallback.dot(matrix.width, stored, prepared) } else { f32::NAN };
                *cell = add_scaled.map_or(sum, |scale| *cell + scale * sum);
            });
        }
    }
}

/// One weight row times one input, to the bit.
#[deprecated(note = "use `reference::product`")]
pub fn dot(format: Format, row: &[u8], input: &[f32]) -> f32 {
    crate::reference::products::product(format.kind(), row, input, false)
}
