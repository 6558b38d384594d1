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
mod packed;
mod panels;
mod streaming;
mod task;

use std::ops::Range;
use std::sync::Arc;

use gguf::TensorType;

use self::inputs::{Form, Stretch, quantize};
use self::layout::{InLanes, Layout};
use self::layouts::{grids, k_quants, plain, tables, ternary};
use self::task::Task;
use crate::lanes::Integers;
use crate::product::{Kernel, Projection, Sink};
use crate::repacking::Original;
use crate::{Pool, Rows};

/// How one type is multiplied.
struct Method<L> {
    form: Form,
    multiply: fn(L, &Task),
    /// The rows that `multiply` takes at a time.
    rows: usize,
}

impl<L: Integers> Method<L> {
    fn of<F: Layout>(columns: usize) -> Self {
        let (multiply, vectors): (fn(L, &Task), _) = match columns {
            1 => (streaming::multiply::<L, F, 1>, 1),
            2 => (streaming::multiply::<L, F, 2>, 1),
            _ => (panels::multiply::<L, F>, panels::VECTORS),
        };
        Self { form: F::form::<L>(), multiply, rows: vectors * L::COUNT }
    }

    /// The types of most files have a kernel of their own for three and four tokens too.
    fn of_common<F: Layout>(columns: usize) -> Self {
        match columns {
            3 => Self { multiply: streaming::multiply::<L, F, 3>, ..Self::of::<F>(1) },
            4 => Self { multiply: streaming::multiply::<L, F, 4>, ..Self::of::<F>(1) },
            _ => Self::of::<F>(columns),
        }
    }

    /// For the types that gain by repacking. Smaller blocks would grow by their padding, and the codebook types spend
    /// their time on look-ups.
    fn of_repacked(kind: TensorType, columns: usize) -> Option<Self> {
        let method = match kind {
            TensorType::Q6_K => Self::of_common::<InLanes<k_quants::Q6_K>>,
            TensorType::Q5_K => Self::of_common::<InLanes<k_quants::Q5_K>>,
            TensorType::Q4_K => Self::of_common::<InLanes<k_quants::Q4_K>>,
            TensorType::Q3_K => Self::of::<InLanes<k_quants::Q3_K>>,
            TensorType::Q2_K => Self::of::<InLanes<k_quants::Q2_K>>,
            TensorType::IQ4_XS => Self::of::<InLanes<tables::IQ4_XS>>,
            _ => return None,
        };
        Some(method(columns))
    }

    fn new(kind: TensorType, columns: usize) -> Self {
        let method = match kind {
            TensorType::Q8_0 => Self::of_common::<plain::Q8_0>,
            TensorType::Q5_1 => Self::of::<plain::Q5_1>,
            TensorType::Q5_0 => Self::of_common::<plain::Q5_0>,
            TensorType::Q4_1 => Self::of::<plain::Q4_1>,
            TensorType::Q4_0 => Self::of_common::<plain::Q4_0>,
            TensorType::Q2_0 => Self::of::<plain::Q2_0>,
            TensorType::Q1_0 => Self::of::<plain::Q1_0>,
            TensorType::Q6_K => Self::of_common::<k_quants::Q6_K>,
            TensorType::Q5_K => Self::of_common::<k_quants::Q5_K>,
            TensorType::Q4_K => Self::of_common::<k_quants::Q4_K>,
            TensorType::Q3_K => Self::of::<k_quants::Q3_K>,
            TensorType::Q2_K => Self::of::<k_quants::Q2_K>,
            TensorType::IQ4_NL => Self::of::<tables::IQ4_NL>,
            TensorType::IQ4_XS => Self::of::<tables::IQ4_XS>,
            TensorType::MXFP4 => Self::of::<tables::MXFP4>,
            TensorType::NVFP4 => Self::of::<tables::NVFP4>,
            TensorType::IQ3_S => Self::of::<grids::IQ3_S>,
            TensorType::IQ3_XXS => Self::of::<grids::IQ3_XXS>,
            TensorType::IQ2_S => Self::of::<grids::IQ2_S>,
            TensorType::IQ2_XS => Self::of::<grids::IQ2_XS>,
            TensorType::IQ2_XXS => Self::of::<grids::IQ2_XXS>,
            TensorType::IQ1_M => Self::of::<grids::IQ1_M>,
            TensorType::IQ1_S => Self::of::<grids::IQ1_S>,
            TensorType::TQ2_0 => Self::of::<ternary::TQ2_0>,
            TensorType::TQ1_0 => Self::of::<ternary::TQ1_0>,
            _ => panic!("weights cannot be of type {kind}"),
        };
        method(columns)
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
        let original = Original {
            data: weights.data,
            row_bytes: weights.row_bytes(),
            block_bytes: weights.kind.block().1,
            panel_rows: panels::VECTORS * L::COUNT,
        };
        let repacked = Method::<L>::of_repacked(weights.kind, columns)
            .and_then(|method| Some((method, weights.repacking?.use_once(pool, original, L::COUNT)?)));
        let (method, stored, stride) = match repacked {
            Some((method, copy)) => (method, &copy.data[..], copy.stride),
            None => (Method::new(weights.kind, columns), weights.data, weights.row_bytes()),
        };
        let origin = Origin { columns: projection.input_columns(), form: method.form, tokens: sink.tokens };
        let inputs = match self.0.iter().find(|(known, _)| *known == origin) {
            Some((_, inputs)) => inputs.clone(),
            None => {
                let inputs = Arc::new(quantize(lanes, pool, method.form, input, sink.tokens));
                self.0.push((origin, inputs.clone()));
                inputs
            }
        };
        Kernel::new(method.rows, move |rows: Range<usize>| {
            let bytes = rows.len().next_multiple_of(method.rows) * stride;
            let rest = &stored[rows.start * stride..];
            let padded;
            let data = match rest.get(..bytes) {
                Some(data) => data,
                None => {
                    padded = [rest, &vec![0; bytes - rest.len()]].concat();
                    &padded
                }
            };
            (method.multiply)(lanes, &Task { data, stride, rows, inputs: &inputs, columns, sink });
        })
    }
}
