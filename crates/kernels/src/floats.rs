//! The two register tiles behind every floating-point product: dot products, and weighted sums of rows.

use crate::lanes::{Element, Lanes};

/// Weight rows in a tile of dot products.
pub(crate) const TILE_ROWS: usize = 4;
/// Inputs in a tile: with four rows, they fill the sixteen AVX2 registers.
pub(crate) const TILE_INPUTS: usize = 3;

/// Each input times each row. Lane `i` sums the products at `i`, `i + 8`, ... in order.
///
/// With `STREAM`, the rows are neighbours in memory and the four after them are fetched meanwhile.
#[inline(always)]
pub(crate) fn dots<L: Lanes, E: Element, const T: usize, const STREAM: bool>(
    lanes: L,
    rows: [&[E]; TILE_ROWS],
    inputs: [&[f32]; T],
) -> [[f32; TILE_ROWS]; T] {
    let width = rows[0].len();
    for row in rows {
        assert!(row.len() == width);
    }
    for input in inputs {
        assert!(input.len() == width);
    }
    let mut sums = [[lanes.splat(0.0); TILE_ROWS]; T];
    let ahead = rows[0].as_ptr().wrapping_add((TILE_ROWS * width).max(2048 / size_of::<E>()));
    for at in 0..width / 8 {
        if STREAM {
            for line in 0..size_of::<E>() / 2 {
                lanes.prefetch(ahead.wrapping_add(at * 8 * TILE_ROWS).cast::<u8>().wrapping_add(line * 64));
            }
        }
        let mut values = [lanes.splat(0.0); T];
        for t in 0..T {
            // SAFETY: every input has `width` values, and `at` counts whole eights of them.
            values[t] = lanes.load_f32(unsafe { &*inputs[t].as_ptr().add(at * 8).cast() });
        }
        for r in 0..TILE_ROWS {
            // SAFETY: likewise for every row.
            let weights = E::load(lanes, unsafe { &*rows[r].as_ptr().add(at * 8).cast() });
            for t in 0..T {
                sums[t][r] = lanes.pin(lanes.mul_add(weights, values[t], sums[t][r]));
            }
        }
    }
    if !width.is_multiple_of(8) {
        for t in 0..T {
            let values = lanes.load_f32(&padded_tail(inputs[t]));
            for r in 0..TILE_ROWS {
                sums[t][r] = lanes.mul_add(E::load(lanes, &padded_tail(rows[r])), values, sums[t][r]);
            }
        }
    }
    let mut out = [[0.0; TILE_ROWS]; T];
    for t in 0..T {
        out[t] = lanes.sums(sums[t]);
    }
    out
}

#[inline(always)]
fn padded_tail<E: Element>(values: &[E]) -> [E; 8] {
    let tail = values.as_chunks::<8>().1;
    std::array::from_fn(|lane| tail.get(lane).copied().unwrap_or_default())
}

/// Adds `weights[t][i]` times row `slots[i]` of `table` to `sums[t]`, in the order of `slots`.
/// Rows are as wide as a sum.
#[inline(always)]
pub(crate) fn add_weighted_rows<L: Lanes, E: Element, const T: usize>(
    lanes: L,
    table: &[[E; 8]],
    slots: &[u32],
    weights: [&[f32]; T],
    mut sums: [&mut [[f32; 8]]; T],
) {
    let width = sums[0].len();
    let mut at = 0;
    while T == 1 && at + 8 <= width {
        at += add_columns::<L, E, T, 8>(lanes, table, slots, weights, &mut sums, at);
    }
    while at + 4 <= width {
        at += add_columns::<L, E, T, 4>(lanes, table, slots, weights, &mut sums, at);
    }
    while at < width {
        at += add_columns::<L, E, T, 1>(lanes, table, slots, weights, &mut sums, at);
    }
}

#[inline(always)]
fn add_columns<L: Lanes, E: Element, const T: usize, const V: usize>(
    lanes: L,
    table: &[[E; 8]],
    slots: &[u32],
    mut weights: [&[f32]; T],
    sums: &mut [&mut [[f32; 8]]; T],
    at: usize,
) -> usize {
    let width = sums[0].len();
    let mut tile = [[lanes.splat(0.0); V]; T];
    for t in 0..T {
        weights[t] = &weights[t][..slots.len()];
        for v in 0..V {
            tile[t][v] = lanes.load_f32(&sums[t][at + v]);
        }
    }
    for i in 0..slots.len() {
        let first = slots[i] as usize * width + at;
        let row = &table[first..first + V];
        lanes.prefetch(row.as_ptr().wrapping_add(16 * width).cast());
        let mut factors = [lanes.splat(0.0); T];
        for t in 0..T {
            factors[t] = lanes.splat(weights[t][i]);
        }
        for v in 0..V {
            let values = E::load(lanes, &row[v]);
            for t in 0..T {
                tile[t][v] = lanes.mul_add(factors[t], values, tile[t][v]);
            }
        }
    }
    for t in 0..T {
        for v in 0..V {
            sums[t][at + v] = lanes.to_array(tile[t][v]);
        }
    }
    V
}
