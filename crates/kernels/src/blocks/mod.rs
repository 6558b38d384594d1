//! AVX2 products with block-quantised weights.
//!
//! Sixteen rows at a time are unpacked from the mapped file into the L1 cache, so that a vector lane is an
//! output row and no horizontal sum is needed. Nothing is repacked at load. Within a group of 32 weights the
//! sum is an exact integer; groups are then added in order, with the same fused multiply-adds at any batch size.

mod groups;
mod inputs;
mod unpack;

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use self::groups::Group;
use self::inputs::{ByteInput, WideInput, quantize};
use self::unpack::{Eight, Layout};
use crate::lanes::{Avx2, Lanes};
use crate::matmul::Sink;
use crate::{Format, Matrix, Pool, Rows};

/// Rows in a panel: two vectors of eight.
const PANEL: usize = 16;
/// Groups unpacked at a time: a panel of them takes half the L1 cache at most.
const STRETCH: usize = 16;
/// Tokens multiplied at a time.
const TILE: usize = 4;

/// Each token's groups for the first stretch, then for the next: the order in which a panel reads them.
type Quantized<I> = Arc<Vec<[I; STRETCH]>>;

/// The input in each form that some matrix needs, so that fused projections quantise it once.
#[derive(Default)]
pub(crate) struct Inputs {
    wide: Option<(Range<usize>, Quantized<WideInput>)>,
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
        macro_rules! kernel {
            ($layout:ty, $form:ident) => {{
                self.$form.take_if(|(quantized_columns, _)| *quantized_columns != columns);
                let (_, inputs) =
                    self.$form.get_or_insert_with(|| (columns, Arc::new(quantize(avx2, pool, input, tokens))));
                let (inputs, tokens) = (inputs.clone(), tokens.len());
                Box::new(move |rows| multiply_rows::<$layout>(avx2, matrix, rows, &inputs, tokens, sink))
            }};
        }
        match matrix.format {
            Some(Format::Q8_0) => kernel!(unpack::Q8_0, wide),
            Some(Format::Q4_0) => kernel!(unpack::Q4_0, bytes),
            Some(Format::Q4_1) => kernel!(unpack::Q4_1, bytes),
            Some(Format::Q5_0) => kernel!(unpack::Q5_0, bytes),
            Some(Format::Q5_1) => kernel!(unpack::Q5_1, bytes),
            Some(Format::Q4_K) => kernel!(unpack::Q4_K, bytes),
            Some(Format::Q5_K) => kernel!(unpack::Q5_K, bytes),
            Some(Format::Q6_K) => kernel!(unpack::Q6_K, bytes),
            other => unreachable!("{other:?} is not a block format"),
        }
    }
}

#[derive(Default)]
struct Scratch {
    unpacked: Vec<__m256i>,
    sums: Vec<[__m256; 2]>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Fetches the next panel a few lines at a time while this one is worked on, so that the memory bus and the
/// multipliers are busy at once.
struct Lookahead {
    next: *const u8,
    end: *const u8,
}

impl Lookahead {
    #[inline(always)]
    fn fetch(&mut self, avx2: Avx2, lines: usize) {
        if self.next < self.end {
            for line in 0..lines {
                avx2.prefetch(self.next.wrapping_add(64 * line));
            }
            self.next = self.next.wrapping_add(64 * lines);
        }
    }
}

fn multiply_rows<F: Layout>(
    avx2: Avx2,
    matrix: Matrix,
    rows: Range<usize>,
    inputs: &[[<F::Group as Group>::Input; STRETCH]],
    tokens: usize,
    sink: Sink,
) {
    let row_bytes = matrix.width / 32 / F::GROUPS * F::BYTES;
    assert_eq!(matrix.data.len(), matrix.rows * row_bytes);
    SCRATCH.with_borrow_mut(|Scratch { unpacked, sums }| {
        let vectors = 2 * STRETCH * size_of::<F::Group>() / 32;
        unpacked.resize(unpacked.len().max(vectors), bytemuck::Zeroable::zeroed());
        let unpacked: &mut [_; 2] = bytemuck::cast_slice_mut(&mut unpacked[..vectors]).try_into().expect("sized above");
        for first in rows.clone().step_by(PANEL) {
            let count = PANEL.min(rows.end - first);
            let mut panel = &matrix.data[first * row_bytes..][..count * row_bytes];
            let padded;
            if count < PANEL {
                padded = [panel, &vec![0; (PANEL - count) * row_bytes]].concat();
                panel = &padded;
            }
            sums.clear();
            sums.resize(tokens, bytemuck::Zeroable::zeroed());
            avx2.run(
                #[inline(always)]
                |avx2| {
                    multiply_panel::<F>(avx2, panel, inputs, unpacked, sums);
                    for (token, sums) in sums.iter().enumerate() {
                        let sums: &[f32; PANEL] = bytemuck::cast_ref(sums);
                        // A constant length makes the usual case two stores.
                        if count == PANEL {
                            sink.put(token, first, sums)
                        } else {
                            sink.put(token, first, &sums[..count])
                        }
                    }
                },
            );
        }
    });
}

#[inline(always)]
fn multiply_panel<F: Layout>(
    avx2: Avx2,
    panel: &[u8],
    inputs: &[[<F::Group as Group>::Input; STRETCH]],
    unpacked: &mut [[F::Group; STRETCH]; 2],
    sums: &mut [[__m256; 2]],
) {
    let (row_bytes, tokens) = (panel.len() / PANEL, sums.len());
    let next_panel = panel.as_ptr_range().end;
    let mut ahead = Lookahead { next: next_panel, end: next_panel };
    for (first_block, inputs) in (0..row_bytes / F::BYTES).step_by(STRETCH / F::GROUPS).zip(inputs.chunks(tokens)) {
        let blocks = (STRETCH / F::GROUPS).min(row_bytes / F::BYTES - first_block);
        ahead.end = ahead.end.wrapping_add(blocks * F::BYTES * PANEL);
        // Lines to fetch for each group of eight rows; the rest are fetched while multiplying.
        let share = (8 * F::BYTES / F::GROUPS).div_ceil(if tokens <= 2 { 96 } else { 192 });
        for (half, unpacked) in unpacked.iter_mut().enumerate() {
            for (block, groups) in unpacked.chunks_exact_mut(F::GROUPS).take(blocks).enumerate() {
                let start = half * 8 * row_bytes + (first_block + block) * F::BYTES;
                let eight = Eight::new(avx2, &panel[start..], row_bytes, F::BYTES);
                F::unpack(
                    eight,
                    groups,
                    #[inline(always)]
                    || ahead.fetch(avx2, share),
                );
            }
        }
        let groups = blocks * F::GROUPS;
        let lines = (PANEL * F::BYTES / F::GROUPS).div_ceil(if tokens > TILE { 192 } else { 80 });
        for (inputs, sums) in inputs.chunks(TILE).zip(sums.chunks_mut(TILE)) {
            match inputs.len() {
                1 => multiply_tile::<_, 1>(avx2, unpacked, groups, inputs, sums, &mut ahead, lines.div_ceil(2)),
                2 => multiply_tile::<_, 2>(avx2, unpacked, groups, inputs, sums, &mut ahead, lines.div_ceil(2)),
                3 => multiply_tile::<_, 3>(avx2, unpacked, groups, inputs, sums, &mut ahead, lines),
                _ => multiply_tile::<_, 4>(avx2, unpacked, groups, inputs, sums, &mut ahead, lines),
            }
        }
    }
}

#[inline(always)]
fn multiply_tile<G: Group, const T: usize>(
    avx2: Avx2,
    unpacked: &[[G; STRETCH]; 2],
    groups: usize,
    inputs: &[[G::Input; STRETCH]],
    sums: &mut [[__m256; 2]],
    ahead: &mut Lookahead,
    lines: usize,
) {
    let inputs: &[_; T] = inputs.try_into().expect("a whole tile");
    let sums: &mut [_; T] = sums.try_into().expect("a whole tile");
    for group in 0..groups.min(STRETCH) {
        ahead.fetch(avx2, lines);
        let weights = [&unpacked[0][group], &unpacked[1][group]];
        G::accumulate(avx2, weights, std::array::from_fn(|t| &inputs[t][group]), sums);
    }
}
