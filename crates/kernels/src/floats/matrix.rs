//! Matrix multiplication with floating-point weights.

use std::ops::Range;

use super::dots::{TILE_ROWS, dots, interleave, padded_inputs, tile_inputs, with_tile};
use crate::aligned::Aligned;
use crate::lanes::{Element, Lanes};
use crate::lookahead::Lookahead;
use crate::product::{Kernel, Sink, Weights};
use crate::{Pool, Rows};

/// The rows whose results are delivered together.
const STRIP: usize = 32;

pub(crate) fn kernel<'a, L: Lanes, E: Element>(
    lanes: L,
    pool: &Pool,
    weights: Weights<'a>,
    input: Rows,
    sink: Sink<'a>,
) -> Kernel<'a> {
    let tokens = sink.tokens;
    let tile = tile_inputs::<L>();
    let eights = weights.width.div_ceil(8);
    let tile_length = eights * padded_inputs::<L>(tile.min(tokens.len()));
    let mut interleaved = Aligned::default();
    pool.for_chunks(interleaved.take(tokens.len().div_ceil(tile) * tile_length), tile_length, |index, out| {
        interleave::<L>(tokens[index * tile..].iter().take(tile).map(|&token| input.row(token)), out);
    });
    let values: &[E] = bytemuck::cast_slice(weights.data);
    // Small steps let two threads share even the few long rows of a LoRA factor.
    let step = if tokens.len() > tile || weights.width <= 128 { STRIP } else { TILE_ROWS };
    Kernel::new(step, move |rows: Range<usize>| {
        let values = &values[rows.start * weights.width..rows.end * weights.width];
        for (first, inputs) in (0..tokens.len()).step_by(tile).zip(interleaved.get().chunks(tile_length)) {
            let tokens = first..tokens.len().min(first + tile);
            with_tile!(lanes: L, tokens.len(), V => multiply::<_, E, V>(lanes, values, rows.clone(), inputs, tokens, sink));
        }
    })
}

/// Multiplies `rows` by one tile of tokens, whose inputs fill `V` vectors.
///
/// A vector holds eight values of each of its tokens: of one with AVX2 and NEON, and of two with AVX-512.
fn multiply<L: Lanes, E: Element, const V: usize>(
    lanes: L,
    values: &[E],
    rows: Range<usize>,
    inputs: &[[f32; 8]],
    tokens: Range<usize>,
    sink: Sink,
) {
    let width = values.len() / rows.len();
    lanes.run(
        #[inline(always)]
        || {
            let tokens_per_vector = L::COUNT / 8;
            let mut ahead = Lookahead::after(bytemuck::cast_slice(values));
            // By vector, by token in that vector, and by row of the strip.
            let mut results = [[[0.0; STRIP]; 2]; V];
            for first in (0..rows.len()).step_by(STRIP) {
                let count = STRIP.min(rows.len() - first);
                for at in (0..count).step_by(TILE_ROWS) {
                    let mut tile = [&values[..0]; TILE_ROWS];
                    for r in 0..TILE_ROWS {
                        // The last tile repeats its last row.
                        tile[r] = &values[(first + at + r).min(rows.len() - 1) * width..][..width];
                    }
                    // The first tile of tokens fetches the weights from memory, and later ones find them in the cache.
                    let sums = if tokens.start == 0 {
                        dots::<L, E, V>(
                            lanes,
                            tile,
                            inputs,
                            #[inline(always)]
                            |bytes| ahead.fetch(lanes, bytes),
                        )
                    } else {
                        dots::<L, E, V>(lanes, tile, inputs, |_| {})
                    };
                    for vector in 0..V {
                        for token in 0..tokens_per_vector {
                            results[vector][token][at..at + TILE_ROWS].copy_from_slice(&sums[vector][token]);
                        }
                    }
                }
                for (in_tile, token) in tokens.clone().enumerate() {
                    let results = &results[in_tile / tokens_per_vector][in_tile % tokens_per_vector];
                    // A constant length makes the usual case plain stores.
                    if count == STRIP {
                        sink.put(token, rows.start + first, results);
                    } else {
                        sink.put(token, rows.start + first, &results[..count]);
                    }
                }
            }
        },
    );
}
