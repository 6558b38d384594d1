//! Attention of each row over its own cells.
//!
//! A query's scores are summed in order of logical position, whatever slots hold them. Only the scores of
//! one tile of queries exist at a time, so memory grows linearly with the input.

use std::cell::RefCell;

use crate::aligned::Aligned;
use crate::elementwise::{exp, largest, sum};
use crate::floats::dots::{TILE_ROWS, dots, interleave, padded_inputs, tile_inputs, with_tile};
use crate::floats::weighted::{Terms, add_weighted_rows};
use crate::kv::{ByteBlock, Table};
use crate::lanes::{Element, Lanes, with_lanes};
use crate::rows::SharedRows;
use crate::{Bias, KvStore, Pool, Rows};

/// What one row sees: `slots[start..start + length]`, in order of position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    /// Where its slots begin in the list.
    pub start: usize,
    /// How many slots it sees.
    pub length: usize,
    /// The row's own place among those cells. Only a position bias needs it.
    pub position: usize,
}

/// One layer's attention for a batch of rows.
pub struct Attention<'a> {
    /// All heads side by side. Neighbouring heads share a key-value head.
    pub queries: Rows<'a>,
    /// The keys and values.
    pub store: &'a KvStore,
    /// The list that the views point into.
    pub slots: &'a [u32],
    /// One for each row of `queries`.
    pub views: &'a [View],
    /// What dot products are multiplied by.
    pub scale: f32,
    /// What is added to each score.
    pub bias: Option<Bias<'a>>,
}

#[derive(Clone, Copy)]
struct Query {
    row: usize,
    /// Its place among the heads that share a key-value head.
    head: usize,
    view: View,
}

#[derive(Default)]
struct Scratch {
    queries: Aligned,
    scores: Aligned,
    sums: Aligned,
    decoded: Aligned,
}

/// The rows of a Q8_0 table that are widened at a time. They stay in the L1 cache.
const PIECE: usize = 16;
const PIECE_SLOTS: [u32; PIECE] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// Evaluates `$body` for each piece of a table's `$slots`, with its `$terms` and the number of slots before it.
macro_rules! for_pieces {
    ($lanes:ident, $table:expr, $slots:expr, $width:ident, $decoded:expr, |$first:ident, $terms:ident| $body:expr) => {
        match $table {
            Table::F32(cells) => for_pieces!(@whole cells, $slots, $width, $first, $terms, $body),
            Table::F16(cells) => for_pieces!(@whole cells, $slots, $width, $first, $terms, $body),
            Table::BF16(cells) => for_pieces!(@whole cells, $slots, $width, $first, $terms, $body),
            Table::Q8_0(blocks) => {
                for (index, slots) in $slots.chunks(PIECE).enumerate() {
                    let $first = index * PIECE;
                    let $terms = widen($lanes, blocks, slots, $width, $decoded);
                    $body;
                }
            }
        }
    };
    (@whole $cells:ident, $slots:expr, $width:ident, $first:ident, $terms:ident, $body:expr) => {{
        let $first = 0;
        let $terms = Terms { table: $cells.as_flattened(), width: $width, stride: $width, slots: $slots };
        $body;
    }};
}

/// Attention then computes what it would with an F32 cache that held the rounded values.
#[inline(always)]
fn widen<'a, L: Lanes>(
    lanes: L,
    blocks: &[ByteBlock],
    slots: &[u32],
    width: usize,
    decoded: &'a mut Aligned,
) -> Terms<'a, f32> {
    let length = width.div_ceil(32);
    let rows = decoded.take::<[f32; 32]>(slots.len() * length);
    for (&slot, row) in slots.iter().zip(rows.chunks_exact_mut(length)) {
        for (block, out) in blocks[slot as usize * length..][..length].iter().zip(row) {
            lanes.prefetch(std::ptr::from_ref(block).wrapping_add(3 * PIECE * length).cast());
            block.decode(out);
        }
    }
    Terms { table: rows.as_flattened(), width, stride: 32 * length, slots: &PIECE_SLOTS[..slots.len()] }
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Attention<'_> {
    /// Writes one row of `out`, as wide as the queries, for each view.
    pub fn run(&self, pool: &Pool, out: &mut [f32]) {
        with_lanes!(pool.isa, |lanes| self.run_on(lanes, pool, out));
    }

    /// The number of heads that share a key-value head.
    fn group(&self) -> usize {
        self.queries.width() / self.store.head_size / self.store.keys.len()
    }

    fn run_on<L: Lanes>(&self, lanes: L, pool: &Pool, out: &mut [f32]) {
        let group = self.group();
        let of_row = |(row, &view): (usize, &View)| (0..group).map(move |head| Query { row, head, view });
        let queries: Vec<_> = self.views.iter().enumerate().flat_map(of_row).collect();
        // A model with few key-value heads still needs a tile for each thread.
        let tiles_wanted = pool.threads().div_ceil(self.store.keys.len());
        let tile_size = tile_inputs::<L>().min(queries.len().div_ceil(tiles_wanted)).max(1);
        // Queries that start at the same cell share one read of the keys and values.
        let tiles: Vec<_> =
            queries.chunk_by(|a, b| a.view.start == b.view.start).flat_map(|run| run.chunks(tile_size)).collect();
        let out = SharedRows::new(out, self.queries.width());
        pool.run(self.store.keys.len() * tiles.len(), |task| {
            SCRATCH.with_borrow_mut(|scratch| {
                lanes.run(
                    #[inline(always)]
                    || self.tile(lanes, task / tiles.len(), tiles[task % tiles.len()], scratch, out),
                )
            });
        });
    }

    #[inline(always)]
    fn tile<L: Lanes>(&self, lanes: L, kv_head: usize, tile: &[Query], scratch: &mut Scratch, out: SharedRows) {
        let size = self.store.head_size;
        let width = size.next_multiple_of(8);
        let first_head = kv_head * self.group();
        let lengths = tile.iter().map(|query| query.view.length);
        let shortest = lengths.clone().fold(usize::MAX, usize::min);
        let longest = lengths.fold(0, usize::max);
        let slots = &self.slots[tile[0].view.start..][..longest];

        let inputs = padded_inputs::<L>(tile.len());
        let queries = scratch.queries.take(inputs * width / 8);
        let of_query = |query: &Query| &self.queries.row(query.row)[(first_head + query.head) * size..][..size];
        interleave::<L>(tile.iter().map(of_query), queries);
        let stride = longest.next_multiple_of(16);
        let scores = scratch.scores.take(inputs * stride);
        for_pieces!(lanes, &self.store.keys[kv_head], slots, width, &mut scratch.decoded, |first, keys| {
            with_tile!(lanes: L, tile.len(), V => score::<_, _, V>(lanes, keys, queries, &mut scores[first..], stride))
        });

        let mut totals = [0.0; 16];
        for (t, (query, scores)) in tile.iter().zip(scores.chunks_mut(stride)).enumerate() {
            let length = query.view.length;
            let (head, position) = (first_head + query.head, query.view.position);
            match self.bias {
                Some(Bias::OfDistance(bias)) => bias.add(head, position, &mut scores[..length]),
                Some(Bias::OfContent(bias)) => bias.add(head, query.row, position, &mut scores[..length]),
                None => {}
            }
            let top = largest(lanes, &scores[..length]);
            // Going on to a whole vector is faster than a tail. Nothing reads the extra weights.
            for sixteen in &mut scores.as_chunks_mut::<16>().0[..length.div_ceil(16)] {
                for score in sixteen {
                    *score = exp((*score - top) * self.scale);
                }
            }
            totals[t] = sum::<_, false>(lanes, &scores[..length]);
        }

        let sums = scratch.sums.take(tile.len() * width);
        sums.fill(0.0);
        let values = &self.store.values[kv_head];
        for_pieces!(lanes, values, &slots[..shortest], width, &mut scratch.decoded, |first, terms| {
            add_weighted_rows(lanes, terms, &scores[first..], stride, sums)
        });
        for (t, query) in tile.iter().enumerate().filter(|(_, query)| query.view.length > shortest) {
            let weights = &scores[t * stride + shortest..];
            for_pieces!(
                lanes,
                values,
                &slots[shortest..query.view.length],
                width,
                &mut scratch.decoded,
                |first, terms| {
                    add_weighted_rows(lanes, terms, &weights[first..], stride, &mut sums[t * width..][..width])
                }
            );
        }
        for (t, query) in tile.iter().enumerate() {
            // SAFETY: each pair of a row and a head is in exactly one tile, and owns these cells.
            let cells = unsafe { out.cells(query.row, (first_head + query.head) * size, size) };
            for (cell, mixed) in cells.iter_mut().zip(&sums[t * width..]) {
                *cell = mixed / totals[t];
            }
        }
    }
}

/// Writes a row of `scores` for each of the interleaved queries.
fn score<L: Lanes, E: Element, const V: usize>(
    lanes: L,
    keys: Terms<E>,
    queries: &[[f32; 8]],
    scores: &mut [f32],
    stride: usize,
) {
    let scores = scores.as_chunks_mut::<TILE_ROWS>().0;
    let stride = stride / TILE_ROWS;
    let (whole, tail) = keys.slots.as_chunks::<TILE_ROWS>();
    // The last tile repeats its last key.
    let last = tail.last().map(|last| std::array::from_fn(|r| *tail.get(r).unwrap_or(last)));
    lanes.run(
        #[inline(always)]
        || {
            let width = keys.width / 8 * 8;
            for (index, slots) in whole.iter().chain(&last).enumerate() {
                let mut rows = [&keys.table[..0]; TILE_ROWS];
                for r in 0..TILE_ROWS {
                    rows[r] = &keys.table[slots[r] as usize * keys.stride..][..width];
                }
                // Later keys usually lie right after these.
                let mut ahead =
                    rows[0].as_ptr().cast::<u8>().wrapping_add((TILE_ROWS * size_of_val(rows[0])).max(2048));
                let tile = dots::<L, E, V>(
                    lanes,
                    rows,
                    queries,
                    #[inline(always)]
                    |bytes| {
                        for line in 0..bytes / 64 {
                            lanes.prefetch(ahead.wrapping_add(64 * line));
                        }
                        ahead = ahead.wrapping_add(bytes);
                    },
                );
                let ways = L::COUNT / 8;
                for t in 0..V * ways {
                    scores[t * stride + index] = tile[t / ways][t % ways];
                }
            }
        },
    );
}
