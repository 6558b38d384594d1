//! The register tile of weighted sums of rows.

use crate::lanes::{Element, Lanes};

/// Rows of `width` values, a multiple of eight, and those of them to add up in order.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a, E> {
    pub table: &'a [E],
    pub width: usize,
    /// From one row to the next.
    pub stride: usize,
    pub slots: &'a [u32],
}

/// Adds each term times `weights[t * stride + i]` to row `t` of `sums`.
pub(crate) fn add_weighted_rows<L: Lanes, E: Element>(
    lanes: L,
    terms: Terms<E>,
    weights: &[f32],
    stride: usize,
    sums: &mut [f32],
) {
    let mut first = 0;
    while first * terms.width < sums.len() {
        let weights = &weights[first * stride..];
        let sums = &mut sums[first * terms.width..];
        first += match sums.len() / terms.width {
            1 => add_tile::<L, E, 1>(lanes, terms, weights, stride, sums),
            2 => add_tile::<L, E, 2>(lanes, terms, weights, stride, sums),
            4 | 5 if L::REGISTERS >= 32 => add_tile::<L, E, 4>(lanes, terms, weights, stride, sums),
            6.. if L::REGISTERS >= 32 => add_tile::<L, E, 6>(lanes, terms, weights, stride, sums),
            _ => add_tile::<L, E, 3>(lanes, terms, weights, stride, sums),
        };
    }
}

fn add_tile<L: Lanes, E: Element, const T: usize>(
    lanes: L,
    terms: Terms<E>,
    weights: &[f32],
    stride: usize,
    sums: &mut [f32],
) -> usize {
    let weights = std::array::from_fn(|t| &weights[t * stride..]);
    lanes.run(
        #[inline(always)]
        || {
            let mut at = 0;
            while T == 1 && at + 8 * L::COUNT <= terms.width {
                at += add_columns::<L, E, T, 8>(lanes, terms, weights, sums, at);
            }
            while at + 4 * L::COUNT <= terms.width {
                at += add_columns::<L, E, T, 4>(lanes, terms, weights, sums, at);
            }
            while L::COUNT > 8 && at + 2 * L::COUNT <= terms.width {
                at += add_columns::<L, E, T, 2>(lanes, terms, weights, sums, at);
            }
            while at < terms.width {
                at += add_columns::<L::Eight, E, T, 1>(lanes.eight(), terms, weights, sums, at);
            }
        },
    );
    T
}

#[inline(always)]
fn add_columns<L: Lanes, E: Element, const T: usize, const V: usize>(
    lanes: L,
    Terms { table, width, stride, slots }: Terms<E>,
    mut weights: [&[f32]; T],
    sums: &mut [f32],
    at: usize,
) -> usize {
    let mut tile = [[lanes.splat(0.0); V]; T];
    for t in 0..T {
        weights[t] = &weights[t][..slots.len()];
        for v in 0..V {
            tile[t][v] = lanes.load_f32(&sums[t * width + at + v * L::COUNT..]);
        }
    }
    for i in 0..slots.len() {
        let row = &table[slots[i] as usize * stride + at..][..V * L::COUNT];
        for line in 0..size_of_val(row).div_ceil(64) {
            lanes.prefetch(row.as_ptr().wrapping_add(16 * stride).cast::<u8>().wrapping_add(64 * line));
        }
        let mut factors = [lanes.splat(0.0); T];
        for t in 0..T {
            factors[t] = lanes.splat(weights[t][i]);
        }
        for v in 0..V {
            let values = E::load(lanes, &row[v * L::COUNT..]);
            for t in 0..T {
                tile[t][v] = lanes.mul_add(factors[t], values, tile[t][v]);
            }
        }
    }
    for t in 0..T {
        for v in 0..V {
            lanes.store(tile[t][v], &mut sums[t * width + at + v * L::COUNT..]);
        }
    }
    V * L::COUNT
}
