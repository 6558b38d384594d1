//! Attention of each row over its own cells.
//!
//! A query's scores are summed in order of logical position, whatever slots hold them. Only the scores of
//! one tile of queries exist at a time, so memory grows linearly with the input.

use std::cell::RefCell;

use crate::elementwise::{exp, largest, sum};
use crate::floats::{TILE_INPUTS, TILE_ROWS, add_weighted_rows, dots};
use crate::kv::with_table;
use crate::lanes::{Element, Lanes, with_lanes};
use crate::rows::SharedRows;
use crate::{KvStore, Pool, Rows};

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

/// T5's learned score for the distance between a key and a query.
pub struct PositionBias {
    /// For each head, the bias at distances `-reach..=reach`. Keys further away take the outermost.
    pub table: Vec<f32>,
    /// The furthest distance that has an entry of its own.
    pub reach: usize,
}

impl PositionBias {
    /// Adds the bias to the scores of the query at `position`, which are in order of position.
    #[inline(always)]
    pub fn add(&self, head: usize, position: usize, scores: &mut [f32]) {
        let table = &self.table[head * (2 * self.reach + 1)..][..2 * self.reach + 1];
        let (before, rest) = scores.split_at_mut(position.saturating_sub(self.reach));
        let near_table = &table[self.reach.saturating_sub(position)..];
        let (near, after) = rest.split_at_mut(near_table.len().min(rest.len()));
        before.iter_mut().for_each(|score| *score += table[0]);
        near.iter_mut().zip(near_table).for_each(|(score, bias)| *score += bias);
        after.iter_mut().for_each(|score| *score += table[2 * self.reach]);
    }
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
    pub bias: Option<&'a PositionBias>,
}

#[derive(Clone, Copy)]
struct Query {
    row: usize,
    head: usize,
    view: View,
}

#[derive(Default)]
struct Scratch {
    queries: Vec<f32>,
    scores: Vec<f32>,
    sums: Vec<[f32; 8]>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Attention<'_> {
    /// Writes one row of `out`, as wide as the queries, for each view.
    pub fn run(&self, pool: &Pool, out: &mut [f32]) {
        let kv_heads = self.store.keys.len();
        let group = self.queries.width() / self.store.head_size / kv_heads;
        let of_row = |(row, &view): (usize, &View)| (0..group).map(move |head| Query { row, head, view });
        let queries: Vec<_> = self.views.iter().enumerate().flat_map(of_row).collect();
        // Queries that start at the same cell share one read of the keys and values.
        let tiles: Vec<_> =
            queries.chunk_by(|a, b| a.view.start == b.view.start).flat_map(|run| run.chunks(TILE_INPUTS)).collect();
        let out = SharedRows::new(out, self.queries.width());
        let isa = pool.isa;
        pool.run(kv_heads * tiles.len(), |task| {
            let kv_head = task / tiles.len();
            let tile = tiles[task % tiles.len()];
            let query = |index: usize| Query { head: kv_head * group + tile[index].head, ..tile[index] };
            SCRATCH.with_borrow_mut(|scratch| match tile.len() {
                1 => with_lanes!(isa, |lanes| self.tile(lanes, kv_head, [0].map(query), scratch, out)),
                2 => with_lanes!(isa, |lanes| self.tile(lanes, kv_head, [0, 1].map(query), scratch, out)),
                _ => with_lanes!(isa, |lanes| self.tile(lanes, kv_head, [0, 1, 2].map(query), scratch, out)),
            });
        });
    }

    #[inline(always)]
    fn tile<L: Lanes, const T: usize>(
        &self,
        lanes: L,
        kv_head: usize,
        tile: [Query; T],
        scratch: &mut Scratch,
        out: SharedRows,
    ) {
        let size = self.store.head_size;
        let lengths = tile.map(|query| query.view.length);
        let (shortest, longest) = lengths.iter().fold((usize::MAX, 0), |(low, high), &n| (low.min(n), high.max(n)));
        let slots = &self.slots[tile[0].view.start..][..longest];

        let queries = split::<_, T>(&mut scratch.queries, size.next_multiple_of(8));
        let mut inputs = [&[][..]; T];
        for (t, padded) in queries.into_iter().enumerate() {
            padded[..size].copy_from_slice(&self.queries.row(tile[t].row)[tile[t].head * size..][..size]);
            padded[size..].fill(0.0);
            inputs[t] = padded;
        }
        let mut scores = split::<_, T>(&mut scratch.scores, longest.next_multiple_of(TILE_ROWS));
        with_table!(&self.store.keys[kv_head], |keys| score(lanes, keys.as_flattened(), slots, inputs, &mut scores));

        let mut weights = [&[][..]; T];
        let mut totals = [0.0; T];
        for (t, scores) in scores.into_iter().enumerate() {
            let scores = &mut scores[..lengths[t]];
            if let Some(bias) = self.bias {
                bias.add(tile[t].head, tile[t].view.position, scores);
            }
            let top = largest(lanes, scores);
            for score in scores.iter_mut() {
                *score = exp((*score - top) * self.scale);
            }
            (totals[t], weights[t]) = (sum::<_, false>(lanes, scores), scores);
        }

        scratch.sums.clear();
        let mut sums = split::<_, T>(&mut scratch.sums, size.div_ceil(8));
        with_table!(&self.store.values[kv_head], |values| {
            add_weighted_rows(lanes, values, &slots[..shortest], weights, sums.each_mut().map(|sums| &mut **sums));
            for t in (0..T).filter(|&t| lengths[t] > shortest) {
                add_weighted_rows(lanes, values, &slots[shortest..lengths[t]], [&weights[t][shortest..]], [sums[t]]);
            }
        });
        for t in 0..T {
            // SAFETY: each pair of a row and a head is in exactly one tile, and owns these cells.
            let cells = unsafe { out.cells(tile[t].row, tile[t].head * size, size) };
            for (cell, mixed) in cells.iter_mut().zip(sums[t].as_flattened()) {
                *cell = mixed / totals[t];
            }
        }
    }
}

/// `T` parts of `buffer`, each `length` long.
#[inline(always)]
fn split<V: Copy + Default, const T: usize>(buffer: &mut Vec<V>, length: usize) -> [&mut [V]; T] {
    if buffer.len() < T * length {
        buffer.resize(T * length, V::default());
    }
    let mut parts = buffer.chunks_exact_mut(length);
    std::array::from_fn(|_| parts.next().expect("the buffer has room"))
}

#[inline(always)]
fn score<L: Lanes, E: Element, const T: usize>(
    lanes: L,
    keys: &[E],
    slots: &[u32],
    queries: [&[f32]; T],
    scores: &mut [&mut [f32]; T],
) {
    let width = queries[0].len() / 8 * 8;
    let (whole, tail) = slots.as_chunks::<TILE_ROWS>();
    // The last tile repeats its last key.
    let last = tail.last().map(|last| std::array::from_fn(|r| *tail.get(r).unwrap_or(last)));
    for (index, slots) in whole.iter().chain(&last).enumerate() {
        let mut rows = [&keys[..0]; TILE_ROWS];
        for r in 0..TILE_ROWS {
            let first = slots[r] as usize * width;
            rows[r] = &keys[first..first + width];
        }
        let tile = dots::<L, E, T, true>(lanes, rows, queries);
        for t in 0..T {
            scores[t].as_chunks_mut().0[index] = tile[t];
        }
    }
}
