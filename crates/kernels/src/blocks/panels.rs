//! More than four tokens: sixteen rows are unpacked into the L1 cache a stretch at a time, for all tokens to use.

use std::arch::x86_64::{__m256, __m256i};
use std::cell::RefCell;

use bytemuck::{Zeroable, cast_ref};

use super::groups::{Group, Sums};
use super::unpack::{Eight, Layout};
use super::{STRETCH, Stretch, Task};
use crate::lanes::{Avx2, Lanes};

pub(super) const ROWS: usize = 16;
/// Tokens multiplied at a time.
const TILE: usize = 4;

type Unpacked<G> = [[G; STRETCH]; 2];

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
#[derive(Clone, Copy)]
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

pub(super) fn multiply<F: Layout>(avx2: Avx2, task: Task, inputs: &[Stretch<F>], tokens: usize) {
    SCRATCH.with_borrow_mut(|Scratch { unpacked, sums }| {
        let vectors = size_of::<Unpacked<F::Group>>() / 32;
        unpacked.resize(unpacked.len().max(vectors), Zeroable::zeroed());
        let unpacked = &mut bytemuck::cast_slice_mut(&mut unpacked[..vectors])[0];
        sums.resize(tokens, Zeroable::zeroed());
        avx2.run(
            #[inline(always)]
            |avx2| {
                for (index, panel) in task.data.chunks_exact(ROWS * task.stride).enumerate() {
                    sums.fill(Zeroable::zeroed());
                    multiply_panel::<F>(avx2, panel, inputs, unpacked, sums);
                    for (token, sums) in sums.iter().enumerate() {
                        task.put::<ROWS>(token, ROWS * index, cast_ref(sums));
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn multiply_panel<F: Layout>(
    avx2: Avx2,
    panel: &[u8],
    inputs: &[Stretch<F>],
    unpacked: &mut Unpacked<F::Group>,
    sums: &mut [[__m256; 2]],
) {
    let (stride, per_stretch, next_panel) = (panel.len() / ROWS, STRETCH / F::GROUPS, panel.as_ptr_range().end);
    let mut ahead = Lookahead { next: next_panel, end: next_panel.wrapping_add(2048) };
    // About a quarter of what a group of eight rows takes: the unpacking and two tiles fetch it all.
    let lines = (8 * F::BYTES / F::GROUPS).div_ceil(4 * 64);
    for (stretch, inputs) in inputs.chunks(sums.len()).enumerate() {
        let blocks = stretch * per_stretch..(stride / F::BYTES).min((stretch + 1) * per_stretch);
        ahead.end = ahead.end.wrapping_add(blocks.len() * F::BYTES * ROWS);
        for (rows, unpacked) in panel.chunks_exact(8 * stride).zip(unpacked.iter_mut()) {
            for (block, groups) in
                Eight::<F>::blocks(avx2, rows, stride, blocks.clone()).zip(unpacked.chunks_exact_mut(F::GROUPS))
            {
                F::unpack(
                    block,
                    #[inline(always)]
                    |group, weights| {
                        ahead.fetch(avx2, lines);
                        groups[group] = weights;
                    },
                );
            }
        }
        let groups = blocks.len() * F::GROUPS;
        for (inputs, sums) in inputs.chunks(TILE).zip(sums.chunks_mut(TILE)) {
            match inputs.len() {
                1 => multiply_tile::<_, 1>(avx2, unpacked, groups, inputs, sums, &mut ahead, 2 * lines),
                2 => multiply_tile::<_, 2>(avx2, unpacked, groups, inputs, sums, &mut ahead, 2 * lines),
                3 => multiply_tile::<_, 3>(avx2, unpacked, groups, inputs, sums, &mut ahead, 2 * lines),
                _ => multiply_tile::<_, 4>(avx2, unpacked, groups, inputs, sums, &mut ahead, 2 * lines),
            }
        }
    }
}

#[inline(always)]
fn multiply_tile<G: Group, const T: usize>(
    avx2: Avx2,
    unpacked: &Unpacked<G>,
    groups: usize,
    inputs: &[[G::Input; STRETCH]],
    sums: &mut [[__m256; 2]],
    ahead: &mut Lookahead,
    lines: usize,
) {
    let inputs: &[_; T] = inputs.try_into().expect("a whole tile");
    let stored: &mut Sums<2, T> = sums.try_into().expect("a whole tile");
    let mut sums = *stored;
    for group in 0..groups.min(STRETCH) {
        ahead.fetch(avx2, lines);
        G::accumulate(
            avx2,
            [&unpacked[0][group], &unpacked[1][group]],
            std::array::from_fn(|t| &inputs[t][group]),
            &mut sums,
        );
    }
    *stored = sums;
}
