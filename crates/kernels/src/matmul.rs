//! Matrix multiplication: picks each matrix's kernel, prepares the input once, and splits the rows over threads.

use gguf::TensorType;
use half::{bf16, f16};

use crate::lanes::Lanes;
use crate::lanes::portable::Portable;
use crate::product::{Kernel, Projection, Sink};
use crate::rows::SharedRows;
use crate::{Isa, Pool, Rows, floats, plain};

/// A task reads about this much, which is a few microseconds of work.
const TASK_BYTES: usize = 32 << 10;
/// A small matrix is still cut into this many tasks, so that threads can share it.
const LEAST_TASKS: usize = 4;
/// Where there are other kernels, plain Rust is only ever chosen to check them.
const HAS_KERNELS: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Computes `projections` for the rows of `input` that `tokens` lists, into the same rows of `out`.
///
/// `tokens` must ascend, and the projections' output columns must ascend without overlap.
pub fn matmul(pool: &Pool, input: Rows, tokens: &[usize], projections: &[Projection], out: &mut [f32]) {
    matmul_all(pool, input, [Multiplication { tokens, projections, out }]);
}

/// The arguments of one [`matmul`].
#[allow(missing_docs, reason = "`matmul` says what they are")]
pub struct Multiplication<'a> {
    pub tokens: &'a [usize],
    pub projections: &'a [Projection<'a>],
    pub out: &'a mut [f32],
}

impl<'a> Multiplication<'a> {
    /// Each projection, with where its results go.
    fn sinks(self, rows: usize) -> impl Iterator<Item = (&'a Projection<'a>, Sink<'a>)> {
        let Self { tokens, projections, out } = self;
        let out_width = out.len() / rows;
        // Tasks write to `out` at once, which is sound only if no two of them are given the same cell.
        let mut end = 0;
        for projection in projections {
            assert!(projection.output_column >= end, "the projections overlap");
            end = projection.output_column.saturating_add(projection.weights.rows);
        }
        assert!(end <= out_width, "the projections do not fit in the output");
        assert!(tokens.is_sorted_by(|a, b| a < b) && tokens[tokens.len() - 1] < rows, "the tokens are not rows");
        let out = SharedRows::new(out, out_width);
        projections.iter().map(move |projection| {
            let Projection { output_column: column, add_scaled, bias, .. } = *projection;
            (projection, Sink { out, tokens, column, add_scaled, bias })
        })
    }
}

/// Does several multiplications of one input in one parallel loop, which spares the waits between them.
pub fn matmul_all<'a>(pool: &Pool, input: Rows, multiplications: impl IntoIterator<Item = Multiplication<'a>>) {
    multiply(pool, input, &mut multiplications.into_iter());
}

/// Not generic, because each caller's crate would then compile all the kernels again.
fn multiply(pool: &Pool, input: Rows, multiplications: &mut dyn Iterator<Item = Multiplication>) {
    let mut quantized = crate::blocks::Inputs::default();
    let mut parts = Vec::with_capacity(8);
    let mut task_count = 0;
    let wanted = multiplications.filter(|multiplication| !multiplication.tokens.is_empty());
    for (projection, sink) in wanted.flat_map(|multiplication| multiplication.sinks(input.count())) {
        let input = input.columns(projection.input_columns());
        let weights = projection.weights;
        let kernel = match (pool.isa, weights.kind.is_quantized()) {
            (Isa::Portable, false) => float_kernel(Portable, pool, projection, input, sink),
            (Isa::Portable, true) if HAS_KERNELS || pool.is_precise() => {
                plain::by_reference(pool, weights, input, sink)
            }
            (Isa::Portable, true) => plain::by_ggml(pool, weights, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2(avx2, None), false) => float_kernel(avx2, pool, projection, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2(avx2, None), true) => quantized.kernel(avx2, pool, projection, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2(_, Some(avx512)), false) => float_kernel(avx512, pool, projection, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2(_, Some(avx512)), true) => quantized.kernel(avx512, pool, projection, input, sink),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon(neon, ..), false) => float_kernel(neon, pool, projection, input, sink),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon(_, _, Some(i8mm)), true) => quantized.kernel(i8mm, pool, projection, input, sink),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon(_, Some(dot), None), true) => quantized.kernel(dot, pool, projection, input, sink),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon(neon, None, None), true) => quantized.kernel(neon, pool, projection, input, sink),
        };
        let task_bytes = TASK_BYTES.min(weights.data.len() / LEAST_TASKS);
        let rows_per_task = (task_bytes / weights.row_bytes().max(1) / kernel.step).max(1) * kernel.step;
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
