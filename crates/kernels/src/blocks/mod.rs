//! Matrix multiplication with block-quantised weights.
//!
//! Rows are unpacked straight from the mapped file so that a vector lane is an output row, which needs no horizontal
//! sum and no repacking at load. The common types are [repacked](crate::Repacking) later, if the run is long enough.
//!
//! Within a group of 32 weights the sum is an exact integer; groups are then added in
//! order, with the same fused multiply-adds at any batch size.

mod groups;
mod inputs;
mod layout;
mod layouts;
mod methods;
mod packed;
mod panels;
mod repacked;
mod streaming;
mod task;

use std::ops::Range;
use std::sync::Arc;

use self::inputs::{Form, Stretch, quantize};
use self::methods::{CopyMethod, Method};
use self::task::Task;
use crate::lanes::Integers;
use crate::product::{Kernel, Projection, Sink, Weights};
use crate::repacking::Original;
use crate::{Pool, Rows};

/// Some rows of a matrix, in the file or in a copy.
struct Stored<'a, L> {
    method: Method<L>,
    rows: Range<usize>,
    /// It begins with row 0.
    data: &'a [u8],
    stride: usize,
}

impl<'a, L: Integers> Stored<'a, L> {
    /// Counts a use of `weights`, and gives the rows that have been repacked by now.
    fn in_copy(lanes: L, pool: &Pool, weights: Weights<'a>, columns: usize) -> Option<Self> {
        let repacking = weights.repacking?;
        let CopyMethod { method, copy_rows, block } = CopyMethod::new(&weights, columns)?;
        let original = Original {
            data: weights.data,
            row_bytes: weights.row_bytes(),
            stride: weights.width / block.0 * block.1,
            lanes: L::COUNT,
            panel_rows: panels::VECTORS * L::COUNT,
            copy_rows: &|rows, out| copy_rows(lanes, rows, out),
        };
        let copy = repacking.use_once(pool, &original)?;
        Some(Self { method, rows: 0..copy.rows, data: &copy.data, stride: original.stride })
    }

    /// Multiplies those of the `wanted` rows that it has.
    fn multiply(&self, lanes: L, wanted: &Range<usize>, inputs: &[Stretch], columns: usize, sink: Sink) {
        let rows = wanted.start.max(self.rows.start)..wanted.end.min(self.rows.end);
        if rows.is_empty() {
            return;
        }
        let bytes = rows.len().next_multiple_of(self.method.rows) * self.stride;
        let rest = &self.data[rows.start * self.stride..];
        let padded;
        let data = match rest.get(..bytes) {
            Some(data) => data,
            None => {
                padded = [rest, &vec![0; bytes - rest.len()]].concat();
                &padded
            }
        };
        (self.method.multiply)(lanes, &Task { data, stride: self.stride, rows, inputs, columns, sink });
    }
}

/// The input in each form that some matrix needs, so that fused projections quantise it once.
#[derive(Default)]
pub(crate) struct Inputs<'a>(Vec<(Origin<'a>, Arc<Vec<Stretch>>)>);

/// What a quantised input was made from, and for.
#[derive(PartialEq)]
struct Origin<'a> {
    columns: Range<usize>,
    form: Form,
    tokens: &'a [usize],
}

impl<'a> Inputs<'a> {
    pub fn kernel<L: Integers>(
        &mut self,
        lanes: L,
        pool: &Pool,
        projection: &Projection<'a>,
        input: Rows,
        sink: Sink<'a>,
    ) -> Kernel<'a> {
        let weights = projection.weights;
        let columns = sink.tokens.len() * pool.activation_bytes();
        let in_copy = Stored::in_copy(lanes, pool, weights, columns);
        let method = Method::new(&weights, columns);
        let origin = Origin { columns: projection.input_columns(), form: method.form, tokens: sink.tokens };
        let inputs = match self.0.iter().find(|(known, _)| *known == origin) {
            Some((_, inputs)) => inputs.clone(),
            None => {
                let inputs = Arc::new(quantize(lanes, pool, method.form, input, sink.tokens));
                self.0.push((origin, inputs.clone()));
                inputs
            }
        };
        let rest = in_copy.as_ref().map_or(0, |copy| copy.rows.end)..weights.rows;
        let in_file = Stored { method, rows: rest, data: weights.data, stride: weights.row_bytes() };
        Kernel::new(in_file.method.rows, move |rows: Range<usize>| {
            for stored in in_copy.iter().chain([&in_file]) {
                stored.multiply(lanes, &rows, &inputs, columns, sink);
            }
        })
    }
}
