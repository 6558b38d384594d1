//! More tokens: a panel of rows is unpacked into the L1 cache a stretch at a time, for all tokens to use.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};

use super::groups::{Group, Kind, accumulate_unpacked};
use super::inputs::{STRETCH, Stretch};
use super::layout::Layout;
use super::packed::Block;
use super::task::Task;
use crate::aligned::Aligned;
use crate::lanes::{Integers, Lanes};
use crate::lookahead::Lookahead;

/// The vectors of rows in a panel.
pub(super) const VECTORS: usize = 2;

type Unpacked<L> = [[Group<L>; VECTORS]; STRETCH];
type Sums<L> = [<L as Lanes>::Floats; VECTORS];

thread_local! {
    /// A panel's unpacked stretch, then its sums.
    static SCRATCH: RefCell<Aligned> = RefCell::default();
}

/// Spreads the fetching of the next panel evenly over the tiles of this one.
#[derive(Clone, Copy)]
struct Pace {
    ahead: Lookahead,
    /// What a tile fetches for each group, and how many tiles of a stretch do so.
    bytes: usize,
    tiles: usize,
}

/// As many tokens at a time as have their sums in registers.
const fn tile_tokens<L: Lanes>() -> usize {
    if L::REGISTERS >= 32 { 6 } else { 4 }
}

pub(super) fn multiply<L: Integers, F: Layout>(lanes: L, task: &Task) {
    SCRATCH.with_borrow_mut(|scratch| {
        let bytes = size_of::<Unpacked<L>>() + task.columns * size_of::<Sums<L>>();
        let (unpacked, sums) = scratch.take::<u8>(bytes).split_at_mut(size_of::<Unpacked<L>>());
        let unpacked: &mut Unpacked<L> = bytemuck::from_bytes_mut(unpacked);
        let sums: &mut [Sums<L>] = cast_slice_mut(sums);
        let per_stretch = STRETCH / F::GROUPS;
        for (index, panel) in task.data.chunks_exact(VECTORS * L::COUNT * task.stride).enumerate() {
            sums.fill(Zeroable::zeroed());
            let group_bytes = VECTORS * (L::COUNT * F::BYTES / F::GROUPS - fetched_in_unpacking::<L, F>());
            let tiles = task.columns.div_ceil(tile_tokens::<L>()).min(group_bytes.div_ceil(64));
            let mut pace = Pace { ahead: Lookahead::after(panel), bytes: group_bytes.div_ceil(tiles), tiles };
            for (stretch, inputs) in task.inputs.chunks(task.columns).enumerate() {
                let blocks = stretch * per_stretch..(task.stride / F::BYTES).min((stretch + 1) * per_stretch);
                unpack::<L, F>(lanes, panel, blocks.clone(), unpacked, &mut pace.ahead);
                let weights = &unpacked[..blocks.len() * F::GROUPS];
                let delivery = (blocks.end * F::BYTES == task.stride).then_some((task, VECTORS * L::COUNT * index));
                multiply_stretch::<L, F::Kind>(lanes, weights, inputs, sums, &mut pace, delivery);
            }
        }
    });
}

/// A third of what a group of a vector's rows takes. The tiles fetch the rest.
const fn fetched_in_unpacking<L: Lanes, F: Layout>() -> usize {
    L::COUNT * F::BYTES / F::GROUPS / 3
}

fn unpack<L: Integers, F: Layout>(
    lanes: L,
    panel: &[u8],
    blocks: Range<usize>,
    unpacked: &mut Unpacked<L>,
    lookahead: &mut Lookahead,
) {
    lanes.run(
        #[inline(always)]
        || {
            let mut ahead = *lookahead;
            for (vector, rows) in (0..VECTORS).zip(panel.chunks_exact(panel.len() / VECTORS)) {
                let blocks = Block::all(lanes, rows, F::BYTES, F::IS_IN_LANES, blocks.clone());
                for (block, groups) in blocks.zip(unpacked.chunks_exact_mut(F::GROUPS)) {
                    F::unpack(
                        block,
                        #[inline(always)]
                        |group, weights| {
                            ahead.fetch(lanes, fetched_in_unpacking::<L, F>());
                            weights.copy_to::<F::Kind>(lanes, &mut groups[group][vector]);
                        },
                    );
                }
            }
            *lookahead = ahead;
        },
    );
}

/// The last stretch has a `delivery`: the task, and the first of its rows that the panel has.
fn multiply_stretch<L: Integers, K: Kind>(
    lanes: L,
    weights: &[[Group<L>; VECTORS]],
    inputs: &[Stretch],
    sums: &mut [Sums<L>],
    pace: &mut Pace,
    delivery: Option<(&Task, usize)>,
) {
    let tile = tile_tokens::<L>();
    for (index, (inputs, sums)) in inputs.chunks(tile).zip(sums.chunks_mut(tile)).enumerate() {
        let first = index * tile;
        if let Some((task, first_row)) = delivery {
            task.prepare(lanes, first_row, first..first + sums.len(), VECTORS * L::COUNT);
        }
        let fetch = (&mut pace.ahead, if index < pace.tiles { pace.bytes } else { 0 });
        match inputs.len() {
            1 => multiply_tile::<L, K, 1>(lanes, weights, inputs, sums, fetch),
            2 => multiply_tile::<L, K, 2>(lanes, weights, inputs, sums, fetch),
            3 => multiply_tile::<L, K, 3>(lanes, weights, inputs, sums, fetch),
            5 if L::REGISTERS >= 32 => multiply_tile::<L, K, 5>(lanes, weights, inputs, sums, fetch),
            6 if L::REGISTERS >= 32 => multiply_tile::<L, K, 6>(lanes, weights, inputs, sums, fetch),
            _ => multiply_tile::<L, K, 4>(lanes, weights, inputs, sums, fetch),
        }
        if let Some((task, first_row)) = delivery {
            task.put(lanes, first_row, first, sums);
        }
    }
}

#[inline(always)]
fn multiply_tile<L: Integers, K: Kind, const T: usize>(
    lanes: L,
    weights: &[[Group<L>; VECTORS]],
    inputs: &[Stretch],
    stored: &mut [Sums<L>],
    (lookahead, bytes): (&mut Lookahead, usize),
) {
    let inputs: &[_; T] = inputs.try_into().expect("a whole tile");
    let stored: &mut [_; T] = stored.try_into().expect("a whole tile");
    lanes.run(
        #[inline(always)]
        || {
            let mut sums = *stored;
            let mut ahead = *lookahead;
            for (group, weights) in (0..STRETCH).zip(weights) {
                ahead.fetch(lanes, bytes);
                let inputs = std::array::from_fn(|t| &inputs[t][group]);
                accumulate_unpacked::<L, K, VECTORS, T>(lanes, weights, inputs, &mut sums);
            }
            *stored = sums;
            *lookahead = ahead;
        },
    );
}
