//! More than four tokens: a panel of rows is unpacked into the L1 cache a stretch at a time, for all tokens to use.

use std::arch::x86_64::{__m256, __m256i};
use std::cell::RefCell;

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut};

use super::groups::Group;
use super::inputs::STRETCH;
use super::task::{Stretch, Task};
use super::unpack::{Eight, Layout};
use crate::lanes::{Avx2, Lanes};

/// How an instruction set multiplies a panel of `E` times eight rows.
pub(super) trait Tiles<G: Group, const E: usize>: Copy + Sync {
    /// Tokens multiplied at a time: as many as have their sums in registers.
    const TOKENS: usize;
    /// One token's sum for each row.
    type Sums: Pod;

    fn avx2(self) -> Avx2;
    /// Runs `body` compiled for the instruction set.
    fn run(self, body: impl FnOnce());
    fn accumulate<const T: usize>(self, weights: [&G; E], inputs: [&G::Input; T], sums: &mut [Self::Sums; T]);
}

impl<G: Group> Tiles<G, 2> for Avx2 {
    const TOKENS: usize = 4;
    type Sums = [__m256; 2];

    #[inline(always)]
    fn avx2(self) -> Avx2 {
        self
    }

    #[inline(always)]
    fn run(self, body: impl FnOnce()) {
        Avx2::run(
            self,
            #[inline(always)]
            |_| body(),
        )
    }

    #[inline(always)]
    fn accumulate<const T: usize>(self, weights: [&G; 2], inputs: [&G::Input; T], sums: &mut [Self::Sums; T]) {
        G::accumulate(self, weights, inputs, sums)
    }
}

type Unpacked<G, const E: usize> = [[G; STRETCH]; E];

thread_local! {
    /// A panel's unpacked stretch, then its sums.
    static SCRATCH: RefCell<Vec<__m256i>> = RefCell::default();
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

pub(super) fn multiply<F: Layout, M: Tiles<F::Group, E>, const E: usize>(
    tiles: M,
    task: Task,
    inputs: &[Stretch<F>],
    tokens: usize,
) {
    SCRATCH.with_borrow_mut(|scratch| {
        let vectors = size_of::<Unpacked<F::Group, E>>() / 32;
        scratch.resize(scratch.len().max(vectors + tokens * E), Zeroable::zeroed());
        let (unpacked, sums) = scratch[..vectors + tokens * E].split_at_mut(vectors);
        let (unpacked, sums) = (&mut cast_slice_mut(unpacked)[0], cast_slice_mut::<_, [__m256; E]>(sums));
        tiles.run(
            #[inline(always)]
            || {
                for (index, panel) in task.data.chunks_exact(8 * E * task.stride).enumerate() {
                    sums.fill(Zeroable::zeroed());
                    multiply_panel::<F, M, E>(tiles, panel, inputs, unpacked, sums);
                    for (token, sums) in sums.iter().enumerate() {
                        task.put(token, 8 * E * index, cast_slice(sums));
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn multiply_panel<F: Layout, M: Tiles<F::Group, E>, const E: usize>(
    tiles: M,
    panel: &[u8],
    inputs: &[Stretch<F>],
    unpacked: &mut Unpacked<F::Group, E>,
    sums: &mut [[__m256; E]],
) {
    let stride = panel.len() / (8 * E);
    let per_stretch = STRETCH / F::GROUPS;
    let next_panel = panel.as_ptr_range().end;
    let avx2 = tiles.avx2();
    let mut ahead = Lookahead { next: next_panel, end: next_panel.wrapping_add(2048) };
    // About a quarter of what a group of eight rows takes: the unpacking and two tiles fetch it all.
    let lines = (8 * F::BYTES / F::GROUPS).div_ceil(4 * 64);
    for (stretch, inputs) in inputs.chunks(sums.len()).enumerate() {
        let blocks = stretch * per_stretch..(stride / F::BYTES).min((stretch + 1) * per_stretch);
        ahead.end = ahead.end.wrapping_add(blocks.len() * F::BYTES * 8 * E);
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
        for (inputs, sums) in inputs.chunks(M::TOKENS).zip(sums.chunks_mut(M::TOKENS)) {
            macro_rules! tile_of {
                ($($count:literal)*) => {
                    match inputs.len() {
                        $($count if $count <= M::TOKENS => {
                            multiply_tile::<_, M, E, $count>(tiles, unpacked, groups, inputs, sums, &mut ahead, E * lines)
                        })*
                        _ => unreachable!("no tile is so large"),
                    }
                };
            }
            tile_of!(1 2 3 4 5 6);
        }
    }
}

#[inline(always)]
fn multiply_tile<G: Group, M: Tiles<G, E>, const E: usize, const T: usize>(
    tiles: M,
    unpacked: &Unpacked<G, E>,
    groups: usize,
    inputs: &[[G::Input; STRETCH]],
    sums: &mut [[__m256; E]],
    ahead: &mut Lookahead,
    lines: usize,
) {
    let inputs: &[_; T] = inputs.try_into().expect("a whole tile");
    let stored: &mut [[__m256; E]; T] = sums.try_into().expect("a whole tile");
    let mut sums: [M::Sums; T] = std::array::from_fn(|t| cast(stored[t]));
    for group in 0..groups.min(STRETCH) {
        ahead.fetch(tiles.avx2(), lines);
        let weights = std::array::from_fn(|eight| &unpacked[eight][group]);
        tiles.accumulate(weights, std::array::from_fn(|t| &inputs[t][group]), &mut sums);
    }
    *stored = std::array::from_fn(|t| cast(sums[t]));
}
