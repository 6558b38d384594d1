//! The types whose four bits name one of sixteen uneven levels.

use crate::blocks::groups::Group;
use crate::blocks::layout::{Scaled, layout};
use crate::blocks::packed::{Block, Quad, each};
use crate::codebooks::{FP4_LEVELS, IQ4_LEVELS};
use crate::lanes::Integers;

/// The stored form of each level.
const fn around(centre: u8, levels: [i8; 16]) -> [u8; 16] {
    let mut stored = [0; 16];
    let mut index = 0;
    while index < 16 {
        stored[index] = centre.wrapping_add_signed(levels[index]);
        index += 1;
    }
    stored
}

const FP4: [u8; 16] = around(16, FP4_LEVELS);

#[inline(always)]
fn levels<L: Integers>(block: Block<L>, at: usize, table: [u8; 16]) -> [Quad<L>; 8] {
    let nibbles = block.nibbles(at);
    each!(i < 8 => nibbles[i].look_up(table))
}

layout!(IQ4_NL: 18 bytes, 1 x Large around 128, |block, emit| {
    emit(0, Group::new(Self::weights(block, 2), block.quad(0).half()));
});

impl Scaled for IQ4_NL {
    #[inline(always)]
    fn weights<L: Integers>(block: Block<L>, at: usize) -> [Quad<L>; 8] {
        levels(block, at, const { around(L::BYTE_CENTRE, IQ4_LEVELS) })
    }
}

layout!(IQ4_XS: 136 bytes, 8 x Large around 128, |block, emit| {
    let [head, lows, ..] = block.quads(0);
    let step = head.half();
    let scales = each!(group < 8 => {
        let stored = lows.field(4 * group, 4) | ((head >> (12 + 2 * group)) & 0x30);
        (stored + 32u32.wrapping_neg()).times(step)
    });
    for group in 0..8 {
        emit(group, Group::new(levels(block, 8 + 16 * group, const { around(L::BYTE_CENTRE, IQ4_LEVELS) }), scales[group]));
    }
});

layout!(MXFP4: 17 bytes, 1 x Small around 16, |block, emit| {
    // 2 to the power of the byte less 128, as the product of two powers that F32 holds without underflow.
    let exponent = block.quad(0).byte(0);
    let first = exponent >> 1;
    let second = first + (exponent & 1);
    let [first, second] = each!(i < 2 => bytemuck::cast((([first, second][i] + 63) << 23).vector));
    emit(0, Group::new(levels(block, 1, FP4), block.lanes.mul(first, second)));
});

layout!(NVFP4: 36 bytes, 2 x LargeHalves around 16, |block, emit| {
    let scales = block.quad(0);
    // Of the seven-bit scales only the largest, which is not a number and counts as zero, carries into the eighth bit.
    let is_largest = ((scales & 0x7F7F_7F7F) + 0x0101_0101) & (scales ^ 0x8080_8080) & 0x8080_8080;
    let scales = (scales & 0x7F7F_7F7F) ^ (is_largest + ((is_largest >> 7) ^ u32::MAX) + 1);
    each!(group < 2 => {
        let packed = block.quads(4 + 16 * group);
        let stored = each!(i < 8 => packed[i / 4 * 2 + i % 2].bits(i / 2 % 2 * 4, 4).look_up(FP4));
        // Moved into an F16, the four bits of exponent and three of mantissa give 2^-8 of their value.
        let factors = each!(half < 2 => (scales.byte(2 * group + half) << 7).half());
        emit(group, Group::new(stored, block.lanes.splat(128.0)).with_factors(factors));
    });
});
