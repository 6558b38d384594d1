//! AVX2 and AVX-512 products with block-quantised weights.
//!
//! Rows are unpacked straight from the mapped file so that a vector lane is an output row, which needs no horizontal
//! sum and no repacking at load. Within a group of 32 weights the sum is an exact integer; groups are then added in
//! order, with the same fused multiply-adds at any batch size.

mod groups;
mod inputs;
mod panels;
mod streaming;
mod task;
mod unpack;
mod wide;

use std::ops::Range;
use std::sync::Arc;

use self::inputs::{ByteInput, PairedInput, STRETCH, quantize};
use self::panels::Tiles;
use self::task::{Stretch, Task};
use self::unpack::Layout;
use crate::lanes::Avx2;
use crate::product::{FEW_TOKENS, Sink, WIDE_PANEL_ROWS};
use crate::{Format, Matrix, Pool, Rows};

/// Each token's groups for the first stretch, then for the next: the order in which a panel reads them.
type Quantized<I> = Arc<Vec<[I; STRETCH]>>;

/// The input in each form that some matrix needs, so that fused projections quantise it once.
#[derive(Default)]
pub(crate) struct Inputs {
    paired: Option<(Range<usize>, Quantized<PairedInput>)>,
    bytes: Option<(Range<usize>, Quantized<ByteInput>)>,
}

impl Inputs {
    pub fn kernel<'a>(
        &mut self,
        avx2: Avx2,
        pool: &Pool,
        matrix: Matrix<'a>,
        (input, input_column): (Rows, usize),
        tokens: &[usize],
        sink: Sink<'a>,
    ) -> Box<dyn Fn(Range<usize>) + Sync + 'a> {
        let columns = input_column..input_column + matrix.width;
        let vnni = pool.isa.vnni().filter(|_| tokens.len() > FEW_TOKENS && matrix.rows >= WIDE_PANEL_ROWS);
        macro_rules! kernel {
            ($layout:ty, $form:ident) => {
                match vnni {
                    Some(vnni) => kernel!($layout, $form, vnni),
                    None => kernel!($layout, $form, avx2),
                }
            };
            ($layout:ty, $form:ident, $tiles:ident) => {{
                self.$form.take_if(|(quantized_columns, _)| *quantized_columns != columns);
                let (_, inputs) =
                    self.$form.get_or_insert_with(|| (columns, Arc::new(quantize(avx2, pool, input, tokens))));
                let inputs = inputs.clone();
                let tokens = tokens.len();
                Box::new(move |rows| multiply_rows::<$layout, _, _>($tiles, matrix, rows, &inputs, tokens, sink))
            }};
        }
        match matrix.format {
            Some(Format::Q8_0) => kernel!(unpack::Q8_0, paired),
            Some(Format::Q4_0) => kernel!(unpack::Q4_0, bytes),
            Some(Format::Q4_1) => kernel!(unpack::Q4_1, bytes),
            Some(Format::Q5_0) => kernel!(unpack::Q5_0, bytes),
            Some(Format::Q5_1) => kernel!(unpack::Q5_1, bytes),
            Some(Format::Q4_K) => kernel!(unpack::Q4_K, bytes),
            Some(Format::Q5_K) => kernel!(unpack::Q5_K, bytes),
            Some(Format::Q6_K) => kernel!(unpack::Q6_K, bytes, avx2),
            other => unreachable!("{other:?} is not a block format"),
        }
    }
}

fn multiply_rows<F: Layout, M: Tiles<F::Group, E>, const E: usize>(
    tiles: M,
    matrix: Matrix,
    rows: Range<usize>,
    inputs: &[Stretch<F>],
    tokens: usize,
    sink: Sink,
) {
    let stride = matrix.width / 32 / F::GROUPS * F::BYTES;
    assert_eq!(matrix.data.len(), matrix.rows * stride);
    let mut data = &matrix.data[rows.start * stride..rows.end * stride];
    let padded = rows.len().next_multiple_of(8 * E);
    let copy;
    if padded > rows.len() {
        copy = [data, &vec![0; (padded - rows.len()) * stride]].concat();
        data = &copy;
    }
    let task = Task { data, stride, rows, sink };
    let avx2 = tiles.avx2();
    match tokens {
        1 => streaming::multiply::<F, 1>(avx2, task, inputs),
        2 => streaming::multiply::<F, 2>(avx2, task, inputs),
        3 => streaming::multiply::<F, 3>(avx2, task, inputs),
        4 => streaming::multiply::<F, 4>(avx2, task, inputs),
        _ => panels::multiply::<F, M, E>(tiles, task, inputs, tokens),
    }
}
