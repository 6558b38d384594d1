//! Matrix multiplication: picks each matrix's kernel, prepares the input once, and splits the rows over threads.

use gguf::TensorType;
use half::{bf16, f16};

use crate::lanes::Lanes;
use crate::lanes::portable::Portable;
use crate::product::{Kernel, Projection, Sink};
use crate::reference::products::Rounded;
use crate::rows::SharedRows;
use crate::{Isa, Pool, Rows, floats};

/// A task reads at least this much, which is a microsecond or two of work.
const TASK_BYTES: usize = 16 << 10;

/// Computes `projections` for the rows of `input` that `tokens` lists, into the same rows of `out`.
///
/// `tokens` must ascend, and the projections' output columns must ascend without overlap.
pub fn matmul(pool: &Pool, input: Rows, tokens: &[usize], projections: &[Projection], out: &mut [f32]) {
    if tokens.is_empty() {
        return;
    }
    let out_width = out.len() / input.count();
    // Tasks write to `out` at once, which is sound only if no two of them are given the same cell.
    let mut end = 0;
    for projection in projections {
        assert!(projection.output_column >= end, "the projections overlap");
        end = projection.output_column.saturating_add(projection.weights.rows);
    }
    assert!(end <= out_width, "the projections do not fit in the output");
    assert!(tokens.is_sorted_by(|a, b| a < b) && tokens[tokens.len() - 1] < input.count(), "the tokens are not rows");
    let out = SharedRows::new(out, out_width);

    let mut quantized = crate::blocks::Inputs::default();
    let mut parts = Vec::with_capacity(projections.len());
    let mut task_count = 0;
    for projection in projections {
        let input = input.columns(projection.input_columns());
        let sink = Sink { out, tokens, column: projection.output_column, add_scaled: projection.add_scaled };
        let weights = projection.weights;
        let kernel = match (pool.isa, weights.kind.is_quantized()) {
            (Isa::Portable, false) => float_kernel(Portable, pool, projection, input, sink),
            (Isa::Portable, true) => reference_kernel(pool, projection, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2(avx2, None), false) => float_kernel(avx2, pool, projection, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2(avx2, None), true) => quantized.kernel(avx2, pool, projection, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2(_, Some(avx512)), false) => float_kernel(avx512, pool, projection, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2(_, Some(avx512)), true) => quantized.kernel(avx512, pool, projection, input, sink),
        };
        let rows_per_task = (TASK_BYTES / weights.row_bytes().max(1) / kernel.step).max(1) * kernel.step;
        parts.push(Part { first_task: task_count, rows_per_task, rows: weights.rows, kernel });
        task_count += weights.rows.div_ceil(rows_per_task);
    }
    pool.run(task_count, |task| {
        let part = parts.iter().rfind(|part| part.first_task <= task).expect("task 0 starts one");
        let first = (task - part.first_task) * part.rows_per_task;
        (part.kernel.multiply)(first..(first + part.rows_per_task).min(part.rows));
    });
}

/// One projection's tasks.
struct Part<'a> {
    first_task: usize,
    rows_per_task: usize,
    rows: usize,
    kernel: Kernel<'a>,
}

fn float_kernel<'a, L: Lanes>(
    lanes: L,
    pool: &Pool,
    projection: &Projection<'a>,
    input: Rows,
    sink: Sink<'a>,
) -> Kernel<'a> {
    let kernel = match projection.weights.kind {
        TensorType::F32 => floats::matrix::kernel::<L, f32>,
        TensorType::F16 => floats::matrix::kernel::<L, f16>,
        TensorType::BF16 => floats::matrix::kernel::<L, bf16>,
        kind => panic!("weights cannot be of type {kind}"),
    };
    kernel(lanes, pool, projection.weights, input, sink)
}

/// Slow, and the same to the bit.
fn reference_kernel<'a>(pool: &Pool, projection: &Projection<'a>, input: Rows, sink: Sink<'a>) -> Kernel<'a> {
    let weights = projection.weights;
    let round = |&token: &usize| Rounded::new(weights.kind, input.row(token), pool.activation_bytes());
    let inputs: Vec<_> = sink.tokens.iter().map(round).collect();
    Kernel::new(1, move |rows| {
        for row in rows {
            let stored = &weights.data[row * weights.row_bytes()..][..weights.row_bytes()];
            let groups = crate::reference::layouts::decode(weights.kind, stored);
            for (token, input) in inputs.iter().enumerate() {
                sink.put(token, row, &[input.times(&groups)]);
            }
        }
    })
}
