//! The parts of a matrix multiplication: the weights, and where their results go.

use std::ops::Range;

use gguf::TensorType;

use crate::repacking::Repacking;
use crate::rows::SharedRows;

/// A row-major weight matrix, read in place.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub(crate) kind: TensorType,
    pub(crate) data: &'a [u8],
    pub(crate) width: usize,
    pub(crate) rows: usize,
    pub(crate) repacking: Option<&'a Repacking>,
    pub(crate) limits_sums: bool,
}

impl<'a> Weights<'a> {
    /// `data` as rows of `width` values. The type must be one that ggml computes with.
    pub fn new(kind: TensorType, data: &'a [u8], width: usize) -> Self {
        let row_bytes = kind.row_bytes(width).expect("a row is whole blocks");
        assert!(data.len().is_multiple_of(row_bytes));
        Self { kind, data, width, rows: data.len() / row_bytes, repacking: None, limits_sums: false }
    }

    /// Lets a pool that [repacks](crate::Pool::repacking) keep a copy there. It must serve no other matrix.
    #[must_use]
    pub fn with_repacking(self, repacking: &'a Repacking) -> Self {
        Self { repacking: Some(repacking), ..self }
    }

    /// For a Q8_0 matrix that always gets many tokens: rounds its inputs a little more coarsely, on every CPU, so that
    /// AVX2 can add eight products in sixteen bits. That is half as fast again.
    #[must_use]
    pub fn with_limited_sums(self) -> Self {
        Self { limits_sums: self.kind == TensorType::Q8_0, ..self }
    }

    /// The stored rows.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    pub(crate) fn row(&self, index: usize) -> &'a [u8] {
        &self.data[index * self.row_bytes()..][..self.row_bytes()]
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.data.len() / self.rows.max(1)
    }
}

/// One matrix's share of a [`matmul`](crate::matmul).
#[derive(Clone, Copy)]
pub struct Projection<'a> {
    /// The matrix.
    pub weights: Weights<'a>,
    /// Where its input starts in an input row.
    pub input_column: usize,
    /// Where its result starts in an output row.
    pub output_column: usize,
    /// Adds the result times this to the output, instead of replacing it.
    pub add_scaled: Option<f32>,
    /// A value for each row, which is added to a result that replaces the output.
    pub bias: Option<&'a [f32]>,
}

impl<'a> Projection<'a> {
    /// A projection that reads from column 0 and replaces the output.
    pub fn new(weights: Weights<'a>, output_column: usize) -> Self {
        Self { weights, input_column: 0, output_column, add_scaled: None, bias: None }
    }

    pub(crate) fn input_columns(&self) -> Range<usize> {
        self.input_column..self.input_column + self.weights.width
    }
}

/// A projection whose input is ready.
pub(crate) struct Kernel<'a> {
    /// It works best on a multiple of this many rows.
    pub step: usize,
    /// Computes and delivers the results of some rows.
    pub multiply: Box<dyn Fn(Range<usize>) + Sync + 'a>,
}

impl<'a> Kernel<'a> {
    pub fn new(step: usize, multiply: impl Fn(Range<usize>) + Sync + 'a) -> Self {
        Self { step, multiply: Box::new(multiply) }
    }
}

/// Where a kernel's results go.
#[derive(Clone, Copy)]
pub(crate) struct Sink<'a> {
    pub out: SharedRows<'a>,
    pub tokens: &'a [usize],
    pub column: usize,
    pub add_scaled: Option<f32>,
    pub bias: Option<&'a [f32]>,
}

impl Sink<'_> {
    /// Where the result of a matrix row goes, for a prefetch.
    #[inline(always)]
    pub fn address(&self, token: usize, row: usize) -> *const f32 {
        self.out.address(self.tokens[token], self.column + row)
    }

    /// Delivers the results of the matrix rows from `first_row` on, for the `token`th token.
    #[inline(always)]
    pub fn put(&self, token: usize, first_row: usize, results: &[f32]) {
        // SAFETY: `matmul` checks that tokens are distinct and that projections have disjoint columns, and it
        // gives each row of a projection to one task.
        let cells = unsafe { self.out.cells(self.tokens[token], self.column + first_row, results.len()) };
        match (self.add_scaled, self.bias) {
            (Some(scale), _) => add_scaled(cells, scale, results),
            (None, Some(bias)) => write_biased(cells, results, &bias[first_row..][..results.len()]),
            (None, None) => cells.copy_from_slice(results),
        }
    }
}

#[inline]
fn write_biased(cells: &mut [f32], results: &[f32], bias: &[f32]) {
    for ((cell, result), bias) in cells.iter_mut().zip(results).zip(bias) {
        *cell = result + bias;
    }
}

/// As arguments, the slices are known not to overlap, so this is vectorised.
#[inline]
fn add_scaled(cells: &mut [f32], scale: f32, results: &[f32]) {
    for (cell, result) in cells.iter_mut().zip(results) {
        *cell += scale * result;
    }
}
