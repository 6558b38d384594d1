//! Products of F32 matrices, for the algebra of calibration.
//!
//! Each result is one chain of fused multiply-adds in order, so it has the same bits on every CPU. The algebra
//! libraries choose their order by the CPU and the threads.

use std::cell::RefCell;
use std::ops::Range;

use crate::Pool;
use crate::aligned::Aligned;
use crate::lanes::{Lanes, with_lanes};

/// A tile of results is this many rows of two vectors.
const TILE_ROWS: usize = 6;
/// The terms that are added in one go, so that a panel of the right side stays in the L1 cache.
const DEPTH: usize = 256;
/// The most rows in a task, whose part of the left side stays in the L2 cache.
const TASK_ROWS: usize = 16 * TILE_ROWS;

/// A view of a matrix.
#[derive(Clone, Copy)]
pub struct Dense<'a> {
    values: &'a [f32],
    /// The rows and the columns, and the steps from one of each to the next.
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Dense<'a> {
    /// `values` as rows of `width`.
    pub fn new(values: &'a [f32], width: usize) -> Self {
        assert!(values.len().is_multiple_of(width));
        Self { values, shape: [values.len() / width, width], strides: [width, 1] }
    }

    /// Its rows as columns.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// Some of its rows and columns.
    #[must_use]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1]);
        let first = rows.start * self.strides[0] + columns.start * self.strides[1];
        Self { values: self.values.get(first..).unwrap_or_default(), shape: [rows.len(), columns.len()], ..self }
    }

    /// Writes its rows into `out` as rows of `width`, which are filled up with zeros.
    #[inline(always)]
    fn pack(self, width: usize, factor: f32, out: &mut [f32]) {
        for (row, out) in out.chunks_exact_mut(width).enumerate() {
            let values = &self.values[row * self.strides[0]..];
            if self.shape[1] < width {
                out.fill(0.0);
                for column in 0..self.shape[1] {
                    out[column] = factor * values[column * self.strides[1]];
                }
            } else if self.strides[1] == 1 {
                out.iter_mut().zip(&values[..width]).for_each(|(out, value)| *out = factor * value);
            } else {
                for column in 0..width {
                    out[column] = factor * values[column * self.strides[1]];
                }
            }
        }
    }
}

/// `sign * left * right`, to be added to a matrix.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    left: Dense<'a>,
    right: Dense<'a>,
    sign: f32,
    is_upper: bool,
}

thread_local! {
    static LEFT: RefCell<Aligned> = RefCell::default();
    static RIGHT: RefCell<Aligned> = RefCell::default();
}

impl<'a> Product<'a> {
    /// `left * right`.
    pub fn new(left: Dense<'a>, right: Dense<'a>) -> Self {
        assert_eq!(left.shape[1], right.shape[0]);
        Self { left, right, sign: 1.0, is_upper: false }
    }

    /// Its negative.
    #[must_use]
    pub fn negated(self) -> Self {
        Self { sign: -self.sign, ..self }
    }

    /// Only the results on and above the diagonal are wanted. The others may or may not be added.
    #[must_use]
    pub fn upper_triangle(self) -> Self {
        Self { is_upper: true, ..self }
    }

    /// Adds it to the rows of `out`, which begin `stride` values apart.
    pub fn add_to(self, pool: &Pool, out: &mut [f32], stride: usize) {
        let [rows, columns] = [self.left.shape[0], self.right.shape[1]];
        if rows > 0 && columns > 0 {
            let out = &mut out[..(rows - 1) * stride + columns];
            with_lanes!(pool.isa, |lanes| self.add_with(lanes, pool, out, stride));
        }
    }

    fn add_with<L: Lanes>(self, lanes: L, pool: &Pool, out: &mut [f32], stride: usize) {
        let [rows, depth] = self.left.shape;
        let columns = self.right.shape[1];
        let width = 2 * L::COUNT;
        let task_rows = rows.div_ceil(pool.threads()).next_multiple_of(TILE_ROWS).min(TASK_ROWS);
        RIGHT.with_borrow_mut(|panels| {
            for first in (0..depth).step_by(DEPTH) {
                let terms = first..depth.min(first + DEPTH);
                let panels = panels.take::<f32>(terms.len() * columns.next_multiple_of(width));
                pool.for_chunks(panels, terms.len() * width, |index, out| {
                    let part = self.right.part(terms.clone(), index * width..columns.min((index + 1) * width));
                    part.pack(2 * L::COUNT, 1.0, out);
                });
                let mut tasks: Vec<_> = out.chunks_mut(task_rows * stride).collect();
                pool.for_each(&mut tasks, usize::MAX, |task, out| {
                    let own = task * task_rows..rows.min((task + 1) * task_rows);
                    self.add_rows(lanes, own, terms.clone(), panels, out, stride);
                });
            }
        });
    }

    fn add_rows<L: Lanes>(
        self,
        lanes: L,
        rows: Range<usize>,
        terms: Range<usize>,
        panels: &[f32],
        out: &mut [f32],
        stride: usize,
    ) {
        let width = 2 * L::COUNT;
        let tile_length = terms.len() * TILE_ROWS;
        LEFT.with_borrow_mut(|tiles| {
            let tiles = tiles.take::<f32>(terms.len() * rows.len().next_multiple_of(TILE_ROWS));
            for (first, tile) in rows.clone().step_by(TILE_ROWS).zip(tiles.chunks_mut(tile_length)) {
                let part = self.left.part(first..rows.end.min(first + TILE_ROWS), terms.clone());
                part.transposed().pack(TILE_ROWS, self.sign, tile);
            }
            let skipped = if self.is_upper { rows.start / width } else { 0 };
            for (index, panel) in panels.chunks(terms.len() * width).enumerate().skip(skipped) {
                let columns = index * width..self.right.shape[1].min((index + 1) * width);
                for (tile, out) in tiles.chunks(tile_length).zip(out.chunks_mut(TILE_ROWS * stride)) {
                    add_tile(lanes, tile.as_chunks().0, panel, out, stride, columns.clone());
                }
            }
        });
    }
}

fn add_tile<L: Lanes>(
    lanes: L,
    left: &[[f32; TILE_ROWS]],
    panel: &[f32],
    out: &mut [f32],
    stride: usize,
    columns: Range<usize>,
) {
    lanes.run(
        #[inline(always)]
        || {
            let width = 2 * L::COUNT;
            let mut stored = [[lanes.splat(0.0); 2]; TILE_ROWS];
            for (stored, row) in stored.iter_mut().zip(out.chunks(stride)) {
                copy(&row[columns.start..], columns.len(), width, bytemuck::cast_slice_mut(stored));
            }
            let mut sums = stored;
            for (factors, values) in left.iter().zip(panel.chunks_exact(width)) {
                let values = [lanes.load_f32(values), lanes.load_f32(&values[L::COUNT..])];
                for row in 0..TILE_ROWS {
                    let factor = lanes.splat(factors[row]);
                    for half in 0..2 {
                        sums[row][half] = lanes.pin(lanes.mul_add(factor, values[half], sums[row][half]));
                    }
                }
            }
            stored = sums;
            for (stored, row) in stored.iter().zip(out.chunks_mut(stride)) {
                copy(bytemuck::cast_slice(stored), columns.len(), width, &mut row[columns.start..]);
            }
        },
    );
}

/// A constant length makes the `usual` case plain loads and stores.
#[inline(always)]
fn copy(values: &[f32], count: usize, usual: usize, out: &mut [f32]) {
    if count == usual {
        out[..usual].copy_from_slice(&values[..usual]);
    } else {
        out[..count].copy_from_slice(&values[..count]);
    }
}

impl Pool {
    /// Runs `body` compiled for this pool's instruction set. What it calls must be `#[inline(always)]` to be so too.
    #[inline(always)]
    pub fn vectorised<R>(&self, body: impl FnOnce() -> R) -> R {
        with_lanes!(self.isa, |_| body())
    }
}
