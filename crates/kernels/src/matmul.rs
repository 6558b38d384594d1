//! Matrix products: picks each matrix's kernel, prepares the input once, and splits the rows over threads.

use std::ops::Range;

use half::{bf16, f16};

use crate::floats::{TILE_INPUTS, TILE_ROWS, dots};
use crate::lanes::{Element, Lanes, with_lanes};
use crate::product::{FEW_TOKENS, Format, Matrix, Product, Sink, WIDE_PANEL_ROWS};
use crate::rows::SharedRows;
use crate::{Isa, Pool, Rows};

type Kernel<'a> = Box<dyn Fn(Range<usize>) + Sync + 'a>;

/// Computes `products` for the rows of `input` that `tokens` lists, into the same rows of `out`.
///
/// `tokens` must ascend, and the products' output columns must ascend without overlap.
pub fn multiply(pool: &Pool, input: Rows, tokens: &[usize], products: &[Product], out: &mut [f32]) {
    if tokens.is_empty() {
        return;
    }
    let out_width = out.len() / input.count();
    // Tasks write to `out` at once, which is sound only if no two of them are given the same cell.
    let mut end = 0;
    for product in products {
        assert!(product.output_column >= end, "the products overlap");
        end = product.output_column.saturating_add(product.matrix.rows);
    }
    assert!(end <= out_width, "the products do not fit in the output");
    assert!(tokens.is_sorted_by(|a, b| a < b) && tokens[tokens.len() - 1] < input.count(), "the tokens are not rows");
    let out = SharedRows::new(out, out_width);

    #[cfg(target_arch = "x86_64")]
    let mut quantized = crate::blocks::Inputs::default();
    let mut kernels = Vec::new();
    let mut task_count = 0;
    for &Product { matrix, input_column, output_column, add_scaled } in products {
        let input = input.columns(input_column..input_column + matrix.width);
        let sink = Sink { out, tokens, column: output_column, add_scaled };
        let kernel = match (matrix.format, pool.isa) {
            (Some(Format::F32), isa) => float_kernel::<f32>(isa, matrix, input, sink),
            (Some(Format::F16), isa) => float_kernel::<f16>(isa, matrix, input, sink),
            (Some(Format::BF16), isa) => float_kernel::<bf16>(isa, matrix, input, sink),
            #[cfg(target_arch = "x86_64")]
            (Some(_), Isa::Avx2(avx2, _)) => quantized.kernel(avx2, pool, matrix, (input, input_column), tokens, sink),
            _ => fallback_kernel(pool, matrix, input, sink),
        };
        let step = rows_per_task(matrix, tokens.len());
        kernels.push((task_count, step, matrix.rows, kernel));
        task_count += matrix.rows.div_ceil(step);
    }
    pool.run(task_count, |task| {
        let (first_task, step, rows, kernel) =
            kernels.iter().rfind(|kernel| kernel.0 <= task).expect("task 0 starts one");
        let first = (task - first_task) * step;
        kernel(first..(first + step).min(*rows));
    });
}

/// A microsecond or two of work at least, in whole tiles or panels.
fn rows_per_task(matrix: Matrix, tokens: usize) -> usize {
    let is_float = matches!(matrix.format, Some(Format::F32 | Format::F16 | Format::BF16));
    // Small steps let two threads share even the few rows of a LoRA factor.
    let step = if tokens > FEW_TOKENS {
        WIDE_PANEL_ROWS
    } else if is_float {
        TILE_ROWS
    } else {
        16
    };
    ((16 << 10) / (matrix.data.len() / matrix.rows) / step).max(1) * step
}

fn float_kernel<'a, E: Element>(isa: Isa, matrix: Matrix<'a>, input: Rows<'a>, sink: Sink<'a>) -> Kernel<'a> {
    let weights: &[E] = bytemuck::cast_slice(matrix.data);
    Box::new(move |rows| {
        for first in (0..sink.tokens.len()).step_by(TILE_INPUTS) {
            let rows = rows.clone();
            match sink.tokens.len() - first {
                1 => with_lanes!(isa, |lanes| float_tiles::<_, E, 1>(lanes, weights, rows, input, first, sink)),
                2 => with_lanes!(isa, |lanes| float_tiles::<_, E, 2>(lanes, weights, rows, input, first, sink)),
                _ => with_lanes!(isa, |lanes| float_tiles::<_, E, 3>(lanes, weights, rows, input, first, sink)),
            }
        }
    })
}

#[inline(always)]
fn float_tiles<L: Lanes, E: Element, const T: usize>(
    lanes: L,
    weights: &[E],
    rows: Range<usize>,
    input: Rows,
    first_token: usize,
    sink: Sink,
) {
    const STRIP: usize = 32;
    let width = input.width();
    let inputs: [_; T] = std::array::from_fn(|t| input.row(sink.tokens[first_token + t]));
    for first in rows.clone().step_by(STRIP) {
        let count = STRIP.min(rows.end - first);
        let mut results = [[0.0; STRIP]; T];
        for at in (0..count).step_by(TILE_ROWS) {
            let mut tile = [&weights[..0]; TILE_ROWS];
            for r in 0..TILE_ROWS {
                // The last tile repeats its last row.
                tile[r] = &weights[(first + at + r).min(rows.end - 1) * width..][..width];
            }
            let sums = if first_token == 0 {
                dots::<L, E, T, true>(lanes, tile, inputs)
            } else {
                dots::<L, E, T, false>(lanes, tile, inputs)
            };
            for t in 0..T {
                results[t][at..at + TILE_ROWS].copy_from_slice(&sums[t]);
            }
        }
        for t in 0..T {
            sink.put(first_token + t, first, &results[t][..count]);
        }
    }
}

fn fallback_kernel<'a>(pool: &Pool, matrix: Matrix<'a>, input: Rows, sink: Sink<'a>) -> Kernel<'a> {
    let Matrix { fallback, width, data, .. } = matrix;
    let bytes = fallback.prepared_bytes(width);
    let row_bytes = data.len() / matrix.rows;
    // Whole words keep each token's blocks aligned.
    let words = bytes.div_ceil(8);
    let mut prepared = vec![0u64; sink.tokens.len() * words];
    pool.for_chunks(&mut prepared, words, |token, out| {
        fallback.prepare(input.row(sink.tokens[token]), &mut bytemuck::cast_slice_mut(out)[..bytes]);
    });
    // Quantising would hide a NaN.
    let finite: Vec<_> = sink.tokens.iter().map(|&token| crate::all_finite(input.row(token))).collect();
    Box::new(move |rows| {
        for (token, prepared) in prepared.chunks(words).enumerate() {
            let prepared = &bytemuck::cast_slice(prepared)[..bytes];
            for row in rows.clone() {
                let sum = fallback.dot(width, &data[row * row_bytes..][..row_bytes], prepared);
                sink.put(token, row, &[if finite[token] { sum } else { f32::NAN }]);
            }
        }
    })
}
