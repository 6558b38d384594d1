//! More tokens: a panel of rows is unpacked into the L1 cache a stretch at a time, for all tokens to use.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};

use super::groups::{Group, Kind, accumulate};
use super::inputs::{STRETCH, Stretch};
use super::layout::Layout;
use super::packed::Block;
use super::task::Task;
use crate::aligned::Aligned;
use crate::lanes::{Integers, Lanes};

/// The vectors of rows in a panel.
pub(super) const VECTORS: usize = 2;

type Unpacked<L> = [[Group<L>; VECTORS]; STRETCH];
type Sums<L> = [<L as Lanes>::Floats; VECTORS];

thread_local! {
    /// A panel's unpacked stretch, then its sums.
    static SCRATCH: RefCell<Aligned> = RefCell::default();
}

/// Fetches the next panel a few lines at a time while this one is worked on, so that the memory bus and the
/// multipliers are busy at once.
#[derive(Clone, Copy)]
struct Lookahead {
    next: *const u8,
    end: *const u8,
    /// The lines to fetch for each group of each vector.
    lines: usize,
}

impl Lookahead {
    #[inline(always)]
    fn fetch<L: Integers>(&mut self, lanes: L, lines: usize) {
        if self.next < self.end {
            for line in 0..lines {
                lanes.prefetch(self.next.wrapping_add(64 * line));
            }
            self.next = self.next.wrapping_add(64 * lines);
        }
    }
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
            let next = panel.as_ptr_range().end;
            let mut ahead = Lookahead { next, end: next.wrapping_add(2048), lines: lines::<L, F>() };
            for (stretch, inputs) in task.inputs.chunks(task.columns).enumerate() {
                let blocks = stretch * per_stretch..(task.stride / F::BYTES).min((stretch + 1) * per_stretch);
                ahead.end = ahead.end.wrapping_add(blocks.len() * F::BYTES * VECTORS * L::COUNT);
                unpack::<L, F>(lanes, panel, blocks.clone(), unpacked, &mut ahead);
                multiply_stretch::<L, F::Kind>(lanes, &unpacked[..blocks.len() * F::GROUPS], inputs, sums, &mut ahead);
            }
            put(lanes, task, VECTORS * L::COUNT * index, sums);
        }
    });
}

/// About a third of what a group of a vector's rows takes, so that the unpacking and two tiles fetch it all.
const fn lines<L: Integers, F: Layout>() -> usize {
    (L::COUNT * F::BYTES / F::GROUPS).div_ceil(3 * 64)
}

fn put<L: Integers>(lanes: L, task: &Task, first: usize, sums: &[Sums<L>]) {
    lanes.run(
        #[inline(always)]
        || task.put(lanes, first, sums),
    );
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
                let blocks = Block::all(lanes, rows, F::BYTES, blocks.clone());
                for (block, groups) in blocks.zip(unpacked.chunks_exact_mut(F::GROUPS)) {
                    F::unpack(
                        block,
                        #[inline(always)]
                        |group, weights| {
                            ahead.fetch(lanes, lines::<L, F>());
                            weights.copy_to::<F::Kind>(&mut groups[group][vector]);
                        },
                    );
                }
            }
            *lookahead = ahead;
        },
    );
}

fn multiply_stretch<L: Integers, K: Kind>(
    lanes: L,
    weights: &[[Group<L>; VECTORS]],
    inputs: &[Stretch],
    sums: &mut [Sums<L>],
    ahead: &mut Lookahead,
) {
    // As many tokens at a time as have their sums in registers.
    let tile = if L::REGISTERS >= 32 { 6 } else { 4 };
    for (inputs, sums) in inputs.chunks(tile).zip(sums.chunks_mut(tile)) {
        match inputs.len() {
            1 => multiply_tile::<L, K, 1>(lanes, weights, inputs, sums, ahead),
            2 => multiply_tile::<L, K, 2>(lanes, weights, inputs, sums, ahead),
            3 => multiply_tile::<L, K, 3>(lanes, weights, inputs, sums, ahead),
            5 if L::REGISTERS >= 32 => multiply_tile::<L, K, 5>(lanes, weights, inputs, sums, ahead),
            6 if L::REGISTERS >= 32 => multiply_tile::<L, K, 6>(lanes, weights, inputs, sums, ahead),
            _ => multiply_tile::<L, K, 4>(lanes, weights, inputs, sums, ahead),
        }
    }
}

#[inline(always)]
fn multiply_tile<L: Integers, K: Kind, const T: usize>(
    lanes: L,
    weights: &[[Group<L>; VECTORS]],
    inputs: &[Stretch],
    stored: &mut [Sums<L>],
    lookahead: &mut Lookahead,
) {
    let inputs: &[_; T] = inputs.try_into().expect("a whole tile");
    let stored: &mut [_; T] = stored.try_into().expect("a whole tile");
    lanes.run(
        #[inline(always)]
        || {
            let mut sums = *stored;
            let mut ahead = *lookahead;
            for (group, weights) in (0..STRETCH).zip(weights) {
                ahead.fetch(lanes, VECTORS * ahead.lines);
                accumulate::<L, K, VECTORS, T>(lanes, weights, std::array::from_fn(|t| &inputs[t][group]), &mut sums);
            }
            *stored = sums;
            *lookahead = ahead;
        },
    );
}
