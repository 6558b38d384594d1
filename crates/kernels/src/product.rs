//! The parts of a matrix multiplication: the matrix, and where its results go.

use crate::rows::SharedRows;

/// With more than this many tokens the multipliers set the pace, not the memory, and tasks are of whole wide panels.
pub(crate) const FEW_TOKENS: usize = 8;
pub(crate) const WIDE_PANEL_ROWS: usize = 32;

/// The weight types that have a kernel here, stored as GGUF stores them.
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

/// The exact fallback: one row times one token at a time, at every batch size.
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

/// One matrix's share of a [`multiply`](crate::multiply).
#[derive(Clone, Copy)]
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

/// Where a kernel's results go.
#[derive(Clone, Copy)]
pub(crate) struct Sink<'a> {
    pub out: SharedRows<'a>,
    pub tokens: &'a [usize],
    pub column: usize,
    pub add_scaled: Option<f32>,
}

impl Sink<'_> {
    /// Delivers the results of the matrix rows from `first_row` on, for the `token`th token.
    #[inline(always)]
    pub fn put(&self, token: usize, first_row: usize, results: &[f32]) {
        // SAFETY: `multiply` checks that tokens are distinct and that products have disjoint columns, and it
        // gives each row of a product to one task.
        let cells = unsafe { self.out.cells(self.tokens[token], self.column + first_row, results.len()) };
        match self.add_scaled {
            None => cells.copy_from_slice(results),
            Some(scale) => cells.iter_mut().zip(results).for_each(|(cell, result)| *cell += scale * result),
        }
    }
}
