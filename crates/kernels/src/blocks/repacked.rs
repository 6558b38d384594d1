//! The layouts that [`Repacking`](crate::Repacking) copies matrices into.
//!
//! A file stores each row's block in one piece, so every pass must transpose it. A copy has the first four bytes of
//! that block for each lane's row, then the next four, and so on.

use std::marker::PhantomData;

use super::groups::Group;
use super::layout::{Coded, Layout, Scaled};
use super::packed::{Block, Quad, each};
use crate::lanes::Integers;

pub(super) trait Repacked: Layout {
    /// Copies `L::COUNT` rows.
    fn copy_rows<L: Integers>(lanes: L, rows: &[u8], out: &mut [u8]);
}

/// The bytes of type `F`, transposed. A block that is no whole number of quads is padded with zeros.
pub(super) struct InLanes<F>(PhantomData<F>);

impl<F: Layout> Layout for InLanes<F> {
    type Kind = F::Kind;
    const BYTES: usize = F::BYTES.next_multiple_of(4);
    const GROUPS: usize = F::GROUPS;
    const CENTRE: u8 = F::CENTRE;
    const IS_IN_LANES: bool = true;

    #[inline(always)]
    fn unpack<L: Integers>(block: Block<L>, emit: impl FnMut(usize, Group<L>)) {
        F::unpack(block, emit);
    }
}

impl<F: Layout> Repacked for InLanes<F> {
    fn copy_rows<L: Integers>(_: L, rows: &[u8], out: &mut [u8]) {
        for_each_block::<L, Self>(rows, F::BYTES, out, |block, lane, out| put_in_lane::<L>(block, lane, out));
    }
}

/// Calls `copy` with each `bytes` of each row, the row's lane, and the quads of the block of `R` that they become.
fn for_each_block<L: Integers, R: Layout>(
    rows: &[u8],
    bytes: usize,
    out: &mut [u8],
    copy: impl Fn(&[u8], usize, &mut [[u8; 4]]),
) {
    for (lane, row) in rows.chunks_exact(rows.len() / L::COUNT).enumerate() {
        for (block, out) in row.chunks_exact(bytes).zip(out.chunks_exact_mut(R::BYTES * L::COUNT)) {
            copy(block, lane, out.as_chunks_mut().0);
        }
    }
}

#[inline(always)]
fn put_in_lane<L: Integers>(bytes: &[u8], lane: usize, out: &mut [[u8; 4]]) {
    let (whole, rest) = bytes.as_chunks();
    for (quad, out) in whole.iter().zip(out.chunks_exact_mut(L::COUNT)) {
        out[lane] = *quad;
    }
    if !rest.is_empty() {
        out[whole.len() * L::COUNT + lane][..rest.len()].copy_from_slice(rest);
    }
}

/// Two blocks of type `F`, transposed. Their scales come first and share a quad, so nothing is padded.
pub(super) struct InPairs<F>(PhantomData<F>);

impl<F: Scaled> Layout for InPairs<F> {
    type Kind = F::Kind;
    const BYTES: usize = 2 * F::BYTES;
    const GROUPS: usize = 2;
    const CENTRE: u8 = F::CENTRE;
    const IS_IN_LANES: bool = true;

    #[inline(always)]
    fn unpack<L: Integers>(block: Block<L>, mut emit: impl FnMut(usize, Group<L>)) {
        let scales = block.quad(0);
        each!(group < 2 => {
            emit(group, Group::new(F::weights(block, 4 + group * (F::BYTES - 2)), (scales >> (16 * group)).half()));
        });
    }
}

impl<F: Scaled> Repacked for InPairs<F> {
    fn copy_rows<L: Integers>(_: L, rows: &[u8], out: &mut [u8]) {
        for_each_block::<L, Self>(rows, Self::BYTES, out, |pair, lane, out| {
            let (first, second) = pair.split_at(F::BYTES);
            out[lane] = [first[0], first[1], second[0], second[1]];
            put_in_lane::<L>(&first[2..], lane, &mut out[L::COUNT..]);
            put_in_lane::<L>(&second[2..], lane, &mut out[(1 + F::BYTES / 4) * L::COUNT..]);
        });
    }
}

/// A codebook type with its indices looked up: the step as an F32, each group's side bits, and each weight's code.
pub(super) struct Expanded<F>(PhantomData<F>);

impl<F: Coded> Expanded<F> {
    const FIRST_CODE_QUAD: usize = 1 + F::SIDE_BITS / 4;
    const CODES_IN_A_BYTE: usize = 8 / F::CODE_BITS;

    /// Codes of three bits leave two bits of each byte, where the last two quads go.
    #[inline(always)]
    fn code<L: Integers>(packed: [Quad<L>; 4], quad: usize) -> Quad<L> {
        if F::CODE_BITS == 3 && quad >= 6 {
            return packed[quad - 6].bits(6, 2) | packed[2].bits_at(quad, 1, 2);
        }
        packed[quad / Self::CODES_IN_A_BYTE].bits(quad % Self::CODES_IN_A_BYTE * F::CODE_BITS, F::CODE_BITS)
    }

    #[inline(always)]
    fn pack<L: Integers>(codes: [Quad<L>; 8]) -> [Quad<L>; 4] {
        let mut packed = [Quad { vector: codes[0].lanes.splat_int(0), ..codes[0] }; 4];
        each!(quad < 8 => if F::CODE_BITS == 3 && quad >= 6 {
            packed[quad - 6] = packed[quad - 6] | codes[quad].bits_at(0, 2, 6);
            packed[2] = packed[2] | codes[quad].bits_at(2, 1, quad);
        } else {
            let at = quad / Self::CODES_IN_A_BYTE;
            packed[at] = packed[at] | (codes[quad] << (quad % Self::CODES_IN_A_BYTE * F::CODE_BITS));
        });
        packed
    }
}

impl<F: Coded> Layout for Expanded<F> {
    type Kind = F::Kind;
    const BYTES: usize = 4 * (Self::FIRST_CODE_QUAD + 8 * F::CODE_BITS);
    const GROUPS: usize = 8;
    const CENTRE: u8 = F::CENTRE;
    const IS_IN_LANES: bool = true;

    #[inline(always)]
    fn unpack<L: Integers>(block: Block<L>, mut emit: impl FnMut(usize, Group<L>)) {
        let step = bytemuck::cast(block.quad(0).vector);
        for group in 0..8 {
            let side = block.quad(4 + group * F::SIDE_BITS / 32 * 4) >> (group * F::SIDE_BITS % 32);
            let first = Self::FIRST_CODE_QUAD + group * F::CODE_BITS;
            let packed = each!(i < 4 => block.quad(4 * (first + i.min(F::CODE_BITS - 1))));
            emit(group, F::group(each!(quad < 8 => Self::code(packed, quad)), side, step));
        }
    }
}

impl<F: Coded> Repacked for Expanded<F> {
    fn copy_rows<L: Integers>(lanes: L, rows: &[u8], out: &mut [u8]) {
        let out: &mut [L::Ints] = bytemuck::cast_slice_mut(out);
        lanes.run(
            #[inline(always)]
            || {
                let blocks = Block::all(lanes, rows, F::BYTES, false, 0..rows.len() / L::COUNT / F::BYTES);
                for (block, out) in blocks.zip(out.chunks_exact_mut(Self::BYTES / 4)) {
                    out[0] = bytemuck::cast(F::step(block));
                    out[1..Self::FIRST_CODE_QUAD].fill(lanes.splat_int(0));
                    F::codes(
                        block,
                        #[inline(always)]
                        |group, codes, side| {
                            let sides = &mut out[1 + group * F::SIDE_BITS / 32];
                            let side = side.field(0, F::SIDE_BITS) << (group * F::SIDE_BITS % 32);
                            *sides = lanes.or(*sides, side.vector);
                            for (index, quad) in (0..F::CODE_BITS).zip(Self::pack(codes)) {
                                out[Self::FIRST_CODE_QUAD + group * F::CODE_BITS + index] = quad.vector;
                            }
                        },
                    );
                }
            },
        );
    }
}
