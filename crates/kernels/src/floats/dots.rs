//! The register tile of dot products: four rows times a few inputs.
//!
//! A dot product is summed in eight lanes, where lane `i` takes the products at `i`, `i + 8`, ... in order. So a vector
//! of sixteen lanes works on two inputs at once.

use crate::lanes::{Element, Lanes};

/// Weight rows in a tile.
pub(crate) const TILE_ROWS: usize = 4;

/// The most inputs in a tile: with four rows, they fill the registers.
pub(crate) const fn tile_inputs<L: Lanes>() -> usize {
    if L::COUNT == 16 { 12 } else { 3 }
}

/// Evaluates `$body` with `$vectors` set to the number of vectors that `$inputs` inputs take, and `$lanes` to their kind.
macro_rules! with_tile {
    ($lanes:ident: $type:ty, $inputs:expr, $vectors:ident => $body:expr) => {
        with_tile!(@ $lanes: $type, $inputs, $vectors => $body, 1 2 3 4 5 6)
    };
    (@ $lanes:ident: $type:ty, $inputs:expr, $vectors:ident => $body:expr, $($count:literal)*) => {
        match ($inputs, (8 * $inputs).div_ceil(<$type>::COUNT)) {
            (1, _) => {
                const $vectors: usize = 1;
                let $lanes = $lanes.eight();
                $body
            }
            $((_, $count) if const { $count * <$type>::COUNT <= 8 * $crate::floats::dots::tile_inputs::<$type>() } => {
                const $vectors: usize = $count;
                $body
            })*
            _ => unreachable!("no tile is so large"),
        }
    };
}
pub(crate) use with_tile;

/// The inputs that a tile of `inputs` has room for.
pub(crate) fn padded_inputs<L: Lanes>(inputs: usize) -> usize {
    if inputs == 1 { 1 } else { inputs.next_multiple_of(L::COUNT / 8) }
}

/// Lays a tile's inputs out as [`dots`] reads them: the first eight values of each, then the next eight, and so on.
#[inline(always)]
pub(crate) fn interleave<'a, L: Lanes>(inputs: impl ExactSizeIterator<Item = &'a [f32]>, out: &mut [[f32; 8]]) {
    let step = padded_inputs::<L>(inputs.len());
    for (index, input) in inputs.enumerate() {
        let (whole, tail) = input.as_chunks();
        for (at, eight) in whole.iter().enumerate() {
            out[at * step + index] = *eight;
        }
        if !tail.is_empty() {
            out[whole.len() * step + index] = padded_tail(input);
        }
    }
}

/// Each input times each row. Input `i` is at `[i / ways][i % ways]` of the result, with `ways` inputs to a vector.
///
/// `fetch` is told how many bytes each step reads, so that it can prefetch as many.
#[inline(always)]
pub(crate) fn dots<L: Lanes, E: Element, const V: usize>(
    lanes: L,
    rows: [&[E]; TILE_ROWS],
    interleaved: &[[f32; 8]],
    mut fetch: impl FnMut(usize),
) -> [[[f32; TILE_ROWS]; 2]; V] {
    let width = rows[0].len();
    for row in rows {
        assert!(row.len() == width);
    }
    let inputs = &interleaved.as_flattened()[..width.div_ceil(8) * V * L::COUNT];
    let mut sums = [[lanes.splat(0.0); TILE_ROWS]; V];
    for (at, inputs) in (0..width / 8).zip(inputs.chunks_exact(V * L::COUNT)) {
        fetch(TILE_ROWS * size_of::<[E; 8]>());
        // SAFETY: every row has `width` values, and `at` counts whole eights of them.
        let eights = std::array::from_fn(|r| unsafe { &*rows[r].as_ptr().add(at * 8).cast() });
        add_products::<L, E, V>(lanes, eights, inputs, &mut sums);
    }
    if !width.is_multiple_of(8) {
        let tails = rows.map(padded_tail);
        add_products::<L, E, V>(lanes, tails.each_ref(), &inputs[width / 8 * V * L::COUNT..], &mut sums);
    }
    let mut out = [[[0.0; TILE_ROWS]; 2]; V];
    for v in 0..V {
        out[v] = lanes.sums(sums[v]);
    }
    out
}

#[inline(always)]
fn add_products<L: Lanes, E: Element, const V: usize>(
    lanes: L,
    rows: [&[E; 8]; TILE_ROWS],
    inputs: &[f32],
    sums: &mut [[L::Floats; TILE_ROWS]; V],
) {
    let mut values = [lanes.splat(0.0); V];
    for v in 0..V {
        values[v] = lanes.load_f32(&inputs[v * L::COUNT..]);
    }
    for r in 0..TILE_ROWS {
        let weights = E::repeat(lanes, rows[r]);
        for v in 0..V {
            sums[v][r] = lanes.pin(lanes.mul_add(weights, values[v], sums[v][r]));
        }
    }
}

#[inline(always)]
fn padded_tail<E: Element>(values: &[E]) -> [E; 8] {
    let tail = values.as_chunks::<8>().1;
    std::array::from_fn(|lane| tail.get(lane).copied().unwrap_or_default())
}
