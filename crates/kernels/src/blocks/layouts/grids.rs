//! The IQ1, IQ2 and IQ3 types, which store an index into a codebook for each four or eight weights.
//!
//! A codebook gives each weight's level in three bits. With the sign as a fourth, one table gives its stored form.

use crate::blocks::groups::Group;
use crate::blocks::layout::layout;
use crate::blocks::packed::{Block, EVERY_BYTE, Quad, each};
use crate::codebooks::{self, IQ1_LEVELS, IQ2_LEVELS, IQ3_S_LEVELS, IQ3_XXS_LEVELS};
use crate::lanes::Integers;

/// The stored form of each level, and then of its negative.
const fn signed(centre: u8, levels: &[i8]) -> [u8; 16] {
    let mut stored = [0; 16];
    let mut index = 0;
    while index < levels.len() {
        stored[index] = centre.wrapping_add_signed(levels[index]);
        stored[index + 8] = centre.wrapping_add_signed(-levels[index]);
        index += 1;
    }
    stored
}

const IQ2: [u8; 16] = signed(64, &IQ2_LEVELS);
const IQ3_XXS_STORED: [u8; 16] = signed(64, &IQ3_XXS_LEVELS);
const IQ3_S_STORED: [u8; 16] = signed(16, &IQ3_S_LEVELS);

/// The levels in four entries of eight weights.
#[inline(always)]
fn split<L: Integers>(entries: [Quad<L>; 4]) -> [Quad<L>; 8] {
    each!(i < 8 => entries[i / 2].bits(i % 2 * 4, 4))
}

/// `signs` has a bit for each weight.
#[inline(always)]
fn with_signs<L: Integers>(levels: [Quad<L>; 8], signs: Quad<L>, stored: [u8; 16]) -> [Quad<L>; 8] {
    each!(i < 8 => levels[i].add_where(signs, i, 8).look_up(stored))
}

/// Gives each byte the eighth sign, which makes the number of negative weights even.
#[inline(always)]
fn with_parity<L: Integers>(sevens: Quad<L>) -> Quad<L> {
    const ODD: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
    sevens | (sevens ^ (sevens >> 4)).bits(0, 4).look_up(ODD)
}

/// All 32 signs, from four fields of seven bits.
#[inline(always)]
fn packed_signs<L: Integers>(packed: Quad<L>) -> Quad<L> {
    let [a, b, c, d] = each!(byte < 4 => (packed << byte) & (0x7F << (8 * byte)));
    with_parity(a | b | c | d)
}

/// The odd number that a stored scale stands for.
#[inline(always)]
fn odd<L: Integers>(stored: Quad<L>) -> Quad<L> {
    (stored << 1) | 1
}

/// The F16 that a block starts with, times `unit`.
#[inline(always)]
fn step<L: Integers>(block: Block<L>, unit: f32) -> L::Floats {
    block.lanes.mul(block.quad(0).half(), block.lanes.splat(unit))
}

/// The factors of a group's halves, from the two nibbles of its byte.
#[inline(always)]
fn factors<L: Integers>(bytes: &[Quad<L>], group: usize) -> [L::Floats; 2] {
    each!(half < 2 => odd(bytes[group / 4].field(group % 4 * 8 + 4 * half, 4)).to_floats())
}

layout!(IQ2_XXS: 66 bytes, 8 x Large around 64, |block, emit| {
    let codebook = &*codebooks::IQ2_XXS;
    let step = step(block, 0.125);
    for pair in 0..4 {
        let packed = block.quads(2 + 16 * pair);
        each!(index < 2 => {
            let levels = split(each!(i < 4 => (packed[2 * index] >> (8 * i)).gather(codebook)));
            let rest = packed[2 * index + 1];
            emit(2 * pair + index, Group::new(with_signs(levels, packed_signs(rest), IQ2), odd(rest >> 28).times(step)));
        });
    }
});

layout!(IQ2_XS: 74 bytes, 8 x LargeHalves around 64, |block, emit| {
    let codebook = &*codebooks::IQ2_XS;
    let step = step(block, 0.125);
    let scales = block.quads(58);
    for pair in 0..4 {
        let packed = block.quads(2 + 16 * pair);
        each!(index < 2 => {
            let group = 2 * pair + index;
            let words = [packed[2 * index], packed[2 * index + 1]];
            let levels = split(each!(i < 4 => (words[i / 2] >> (i % 2 * 16)).gather(codebook)));
            let signs = with_parity((words[0].pick([1, 3, 255, 255]) | words[1].pick([255, 255, 1, 3])).bits(1, 7));
            emit(group, Group::new(with_signs(levels, signs, IQ2), step).with_factors(factors(&scales[2..], group)));
        });
    }
});

layout!(IQ2_S: 82 bytes, 8 x LargeHalves around 64, |block, emit| {
    let codebook = &*codebooks::IQ2_S;
    let step = step(block, 0.125);
    let lows = block.eight_quads(2);
    let signs = block.eight_quads(34);
    let tail = block.quads(66);
    for group in 0..8 {
        let highs = tail[group / 4] >> (group % 4 * 8);
        let levels = split(each!(i < 4 => (lows[group].byte(i) | ((highs << (8 - 2 * i)) & 0x300)).gather(codebook)));
        emit(group, Group::new(with_signs(levels, signs[group], IQ2), step).with_factors(factors(&tail[2..], group)));
    }
});

layout!(IQ3_XXS: 98 bytes, 8 x Large around 64, |block, emit| {
    let codebook = &*codebooks::IQ3_XXS;
    let step = step(block, 0.25);
    let rests = block.eight_quads(66);
    for pair in 0..4 {
        let packed = block.quads(2 + 16 * pair);
        each!(index < 2 => {
            let levels = each!(i < 8 => (packed[2 * index + i / 4] >> (i % 4 * 8)).gather(codebook));
            let rest = rests[2 * pair + index];
            let stored = with_signs(levels, packed_signs(rest), IQ3_XXS_STORED);
            emit(2 * pair + index, Group::new(stored, odd(rest >> 28).times(step)));
        });
    }
});

layout!(IQ3_S: 110 bytes, 8 x Small around 16, |block, emit| {
    let codebook = &*codebooks::IQ3_S;
    let step = block.quad(0).half();
    let ninths = block.quads(66);
    let signs = block.eight_quads(74);
    let scales = block.quad(106);
    for pair in 0..4 {
        let packed = block.quads(2 + 16 * pair);
        each!(index < 2 => {
            let group = 2 * pair + index;
            let ninths = ninths[group / 4] >> (group % 4 * 8);
            let levels = each!(i < 8 => {
                (packed[2 * index + i / 4].byte(i % 4) | ((ninths << (8 - i)) & 0x100)).gather(codebook)
            });
            let stored = with_signs(levels, signs[group], IQ3_S_STORED);
            emit(group, Group::new(stored, odd(scales.field(4 * group, 4)).times(step)));
        });
    }
});

/// IQ1 has no signs. Its fourth bit says whether a level is moved down by an eighth or up.
const IQ1: [u8; 16] = {
    let mut stored = [0; 16];
    let mut index = 0;
    while index < IQ1_LEVELS.len() {
        stored[index] = 17u8.wrapping_add_signed(8 * IQ1_LEVELS[index]);
        stored[index + 8] = stored[index] - 2;
        index += 1;
    }
    stored
};

layout!(IQ1_S: 50 bytes, 8 x Small around 16, |block, emit| {
    let codebook = &*codebooks::IQ1;
    let step = step(block, 0.125);
    let lows = block.eight_quads(2);
    let rests = block.quads(34);
    for group in 0..8 {
        let rest = rests[group / 2] >> (group % 2 * 16);
        let levels = split(each!(i < 4 => (lows[group].byte(i) | ((rest >> (3 * i)) << 8)).gather(codebook)));
        let is_down = rest.pick([1; 4]).bits_at(7, 1, 3);
        let stored = each!(i < 8 => (levels[i] | is_down).look_up(IQ1));
        emit(group, Group::new(stored, odd(rest.field(12, 3)).times(step)));
    }
});

layout!(IQ1_M: 56 bytes, 8 x SmallHalves around 16, |block, emit| {
    let codebook = &*codebooks::IQ1;
    let lows = block.eight_quads(0);
    let rests = block.quads(32);
    let [_, _, first, second] = block.quads(40);
    // The step is spread over the top nibbles of the four words that hold the factors.
    let step = first.field(12, 4) | ((first >> 28) << 4) | (second.field(12, 4) << 8) | ((second >> 28) << 12);
    let step = block.lanes.mul(step.half(), block.lanes.splat(0.125));
    for group in 0..8 {
        let rest = rests[group / 2] >> (group % 2 * 16);
        let levels = split(each!(i < 4 => (lows[group].byte(i) | ((rest >> (4 * i)) << 8)).gather(codebook)));
        let is_down = each!(i < 4 => (rest >> (4 * i)).pick([0; 4]) & (8 * EVERY_BYTE));
        let stored = each!(i < 8 => (levels[i] | is_down[i / 2]).look_up(IQ1));
        let both = [first, second][group / 4] >> (group / 2 % 2 * 16 + group % 2 * 6);
        let factors = odd(both & 7) | (odd(both.field(3, 3)) << 8);
        emit(group, Group::new(stored, step).with_byte_factors(factors, 0, 0));
    }
});
