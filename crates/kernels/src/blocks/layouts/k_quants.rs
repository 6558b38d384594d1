//! The K-quants: blocks of 256 weights, whose groups have small whole scales under the block's step.

use crate::blocks::groups::Group;
use crate::blocks::layout::layout;
use crate::blocks::packed::{Block, EVERY_BYTE, Quad, each};
use crate::lanes::Integers;

/// The scale and the offset of each group of Q4_K and Q5_K.
#[inline(always)]
fn scales_and_offsets<L: Integers>(block: Block<L>) -> ([L::Floats; 8], [L::Floats; 8]) {
    let [steps, scales, minimums, shared] = block.quads(0);
    let step = steps.half();
    let negative_step = ((steps >> 16) ^ 0x8000).half();
    let scales = [scales.bits(0, 6), shared.bits(0, 4) | scales.bits_at(6, 2, 4)];
    let minimums = [minimums.bits(0, 6), shared.bits(4, 4) | minimums.bits_at(6, 2, 4)];
    (
        each!(group < 8 => scales[group / 4].byte(group % 4).times(step)),
        each!(group < 8 => minimums[group / 4].byte(group % 4).times(negative_step)),
    )
}

layout!(Q4_K: 144 bytes, 8 x SmallWithOffset around 0, |block, emit| {
    let (scales, offsets) = scales_and_offsets(block);
    for pair in 0..4 {
        let packed = block.eight_quads(16 + 32 * pair);
        each!(nibble < 2 => {
            let group = 2 * pair + nibble;
            emit(group, Group::new(each!(i < 8 => packed[i].bits(4 * nibble, 4)), scales[group]).with_offset(offsets[group]));
        });
    }
});

layout!(Q5_K: 176 bytes, 8 x SmallWithOffset around 16, |block, emit| {
    let lanes = block.lanes;
    let (scales, offsets) = scales_and_offsets(block);
    let fifths = block.eight_quads(16);
    each!(pair < 4 => {
        let lows = block.eight_quads(48 + 32 * pair);
        each!(nibble < 2 => {
            let group = 2 * pair + nibble;
            let stored = each!(i < 8 => lows[i].bits(4 * nibble, 4) | fifths[i].bits_at(group, 1, 4));
            let offset = lanes.mul_add(scales[group], lanes.splat(16.0), offsets[group]);
            emit(group, Group::new(stored, scales[group]).with_offset(offset));
        });
    });
});

layout!(Q6_K: 210 bytes, 8 x SmallHalves around 32, |block, emit| {
    let step = block.quad(208).half();
    let factors = block.quads(192);
    for part in 0..2 {
        let lows = [block.eight_quads(64 * part), block.eight_quads(64 * part + 32)];
        let highs = block.eight_quads(128 + 32 * part);
        each!(index < 4 => {
            let stored = each!(i < 8 => lows[index % 2][i].bits(index / 2 * 4, 4) | highs[i].bits_at(2 * index, 2, 4));
            let factors = factors[2 * part + index / 2] ^ (128 * EVERY_BYTE);
            emit(4 * part + index, Group::new(stored, step).with_byte_factors(factors, index % 2 * 2, 128));
        });
    }
});

layout!(Q3_K: 110 bytes, 8 x SmallHalves around 4, |block, emit| {
    // The last sixteen bytes are two of weights, twelve of factors, and the step.
    let tail = block.quads(94);
    let packed = each!(i < 4 => (tail[i] >> 16) | (tail[(i + 1) % 4] << 16));
    let step = packed[3].half();
    let thirds = block.eight_quads(0);
    each!(part < 2 => {
        let lows = block.eight_quads(32 + 32 * part);
        each!(index < 4 => {
            let group = 4 * part + index;
            let stored = each!(i < 8 => lows[i].bits(2 * index, 2) | thirds[i].bits_at(group, 1, 2));
            let factors = packed[index / 2].bits(4 * part, 4) | packed[2].bits_at(group / 2 * 2, 2, 4);
            emit(group, Group::new(stored, step).with_byte_factors(factors, index % 2 * 2, 32));
        });
    });
});

layout!(Q2_K: 84 bytes, 8 x SmallHalvesWithOffsets around 0, |block, emit| {
    let steps: Quad<L> = block.quad(80);
    let step = steps.half();
    let negative_step = ((steps >> 16) ^ 0x8000).half();
    let both = block.quads(0);
    for part in 0..2 {
        let packed = block.eight_quads(16 + 32 * part);
        each!(index < 4 => {
            let both = both[2 * part + index / 2];
            let first = index % 2 * 2;
            let offsets = each!(half < 2 => both.bits(4, 4).byte(first + half).times(negative_step));
            let group = Group::new(each!(i < 8 => packed[i].bits(2 * index, 2)), step);
            emit(4 * part + index, group.with_byte_factors(both.bits(0, 4), first, 0).with_offsets(offsets));
        });
    }
});
