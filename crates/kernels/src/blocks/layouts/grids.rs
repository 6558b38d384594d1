//! The IQ1, IQ2 and IQ3 types, which store an index into a codebook for each four or eight weights.
//!
//! A codebook gives each weight's level. With the sign above that, it is a code, and one table gives its stored form.

use crate::blocks::groups::{Group, Large, LargeHalves, Small, SmallHalves};
use crate::blocks::layout::Coded;
use crate::blocks::packed::{Block, EVERY_BYTE, Quad, each};
use crate::codebooks::{self, IQ1_LEVELS, IQ2_LEVELS, IQ3_S_LEVELS, IQ3_XXS_LEVELS};
use crate::lanes::Integers;

macro_rules! coded {
    (
        $name:ident: $bytes:literal bytes, $kind:ident around $centre:literal, $code_bits:literal + $side_bits:literal bits,
        |$step_block:ident| $step_body:expr,
        |$block:ident, $emit:ident| $codes_body:block,
        |$codes:ident, $side:ident, $step:ident| $group_body:expr
    ) => {
        pub(crate) struct $name;

        impl Coded for $name {
            type Kind = $kind;
            const BYTES: usize = $bytes;
            const CENTRE: u8 = $centre;
            const CODE_BITS: usize = $code_bits;
            const SIDE_BITS: usize = $side_bits;

            #[inline(always)]
            fn step<L: Integers>($step_block: Block<L>) -> L::Floats {
                $step_body
            }

            #[inline(always)]
            fn codes<L: Integers>($block: Block<L>, mut $emit: impl FnMut(usize, [Quad<L>; 8], Quad<L>)) $codes_body

            #[inline(always)]
            fn group<L: Integers>($codes: [Quad<L>; 8], $side: Quad<L>, $step: L::Floats) -> Group<L> {
                $group_body
            }
        }
    };
}

/// The stored form of each level, and from the next power of two on, that of its negative.
const fn signed(centre: u8, levels: &[i8]) -> [u8; 16] {
    let mut stored = [0; 16];
    let mut index = 0;
    while index < levels.len() {
        stored[index] = centre.wrapping_add_signed(levels[index]);
        stored[index + levels.len().next_power_of_two()] = centre.wrapping_add_signed(-levels[index]);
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

/// `signs` has a bit for each weight, which is worth `sign` in its code.
#[inline(always)]
fn with_signs<L: Integers>(levels: [Quad<L>; 8], signs: Quad<L>, sign: u8) -> [Quad<L>; 8] {
    each!(i < 8 => levels[i].add_where(signs, i, sign))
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

/// A group whose side bits are one scale.
#[inline(always)]
fn with_scale<L: Integers>(codes: [Quad<L>; 8], stored: [u8; 16], side: Quad<L>, step: L::Floats) -> Group<L> {
    Group::new(each!(i < 8 => codes[i].look_up(stored)), odd(side.field(0, 4)).times(step))
}

/// A group of IQ2 whose side bits are the factors of its halves.
#[inline(always)]
fn with_factors<L: Integers>(codes: [Quad<L>; 8], side: Quad<L>, step: L::Floats) -> Group<L> {
    let factors = each!(half < 2 => odd(side.field(4 * half, 4)).to_floats());
    Group::new(each!(i < 8 => codes[i].look_up(IQ2)), step).with_factors(factors)
}

coded!(IQ2_XXS: 66 bytes, Large around 64, 3 + 4 bits, |block| step(block, 0.125), |block, emit| {
    let codebook = &*codebooks::IQ2_XXS;
    for pair in 0..4 {
        let packed = block.quads(2 + 16 * pair);
        each!(index < 2 => {
            let at = 2 + 16 * pair + 8 * index;
            let levels = split(each!(i < 4 => block.entries(codebook, at + i, packed[2 * index] >> (8 * i))));
            let rest = packed[2 * index + 1];
            emit(2 * pair + index, with_signs(levels, packed_signs(rest), 4), rest >> 28);
        });
    }
}, |codes, side, step| with_scale(codes, IQ2, side, step));

coded!(IQ2_XS: 74 bytes, LargeHalves around 64, 3 + 8 bits, |block| step(block, 0.125), |block, emit| {
    let codebook = &*codebooks::IQ2_XS;
    let scales = block.quads(58);
    for pair in 0..4 {
        let packed = block.quads(2 + 16 * pair);
        each!(index < 2 => {
            let group = 2 * pair + index;
            let words = [packed[2 * index], packed[2 * index + 1]];
            let levels = split(each!(i < 4 => block.entries(codebook, 2 + 8 * group + 2 * i, words[i / 2] >> (i % 2 * 16))));
            let signs = with_parity((words[0].pick([1, 3, 255, 255]) | words[1].pick([255, 255, 1, 3])).bits(1, 7));
            emit(group, with_signs(levels, signs, 4), scales[2 + group / 4] >> (group % 4 * 8));
        });
    }
}, |codes, side, step| with_factors(codes, side, step));

coded!(IQ2_S: 82 bytes, LargeHalves around 64, 3 + 8 bits, |block| step(block, 0.125), |block, emit| {
    let codebook = &*codebooks::IQ2_S;
    let lows = block.eight_quads(2);
    let signs = block.eight_quads(34);
    let tail = block.quads(66);
    for group in 0..8 {
        let highs = tail[group / 4] >> (group % 4 * 8);
        let levels = split(each!(i < 4 => (lows[group].byte(i) | ((highs << (8 - 2 * i)) & 0x300)).gather(codebook)));
        emit(group, with_signs(levels, signs[group], 4), tail[2 + group / 4] >> (group % 4 * 8));
    }
}, |codes, side, step| with_factors(codes, side, step));

coded!(IQ3_XXS: 98 bytes, Large around 64, 4 + 4 bits, |block| step(block, 0.25), |block, emit| {
    let codebook = &*codebooks::IQ3_XXS;
    let rests = block.eight_quads(66);
    for pair in 0..4 {
        let packed = block.quads(2 + 16 * pair);
        each!(index < 2 => {
            let at = 2 + 16 * pair + 8 * index;
            let levels = each!(i < 8 => block.entries(codebook, at + i, packed[2 * index + i / 4] >> (i % 4 * 8)));
            let rest = rests[2 * pair + index];
            emit(2 * pair + index, with_signs(levels, packed_signs(rest), 8), rest >> 28);
        });
    }
}, |codes, side, step| with_scale(codes, IQ3_XXS_STORED, side, step));

coded!(IQ3_S: 110 bytes, Small around 16, 4 + 4 bits, |block| block.quad(0).half(), |block, emit| {
    let codebook = &*codebooks::IQ3_S;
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
            emit(group, with_signs(levels, signs[group], 8), scales >> (4 * group));
        });
    }
}, |codes, side, step| with_scale(codes, IQ3_S_STORED, side, step));

/// IQ1 has no signs. A fourth bit, from the side bits, says whether a level is moved down by an eighth or up.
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

coded!(IQ1_S: 50 bytes, Small around 16, 2 + 4 bits, |block| step(block, 0.125), |block, emit| {
    let codebook = &*codebooks::IQ1;
    let lows = block.eight_quads(2);
    let rests = block.quads(34);
    for group in 0..8 {
        let rest = rests[group / 2] >> (group % 2 * 16);
        let levels = split(each!(i < 4 => (lows[group].byte(i) | ((rest >> (3 * i)) << 8)).gather(codebook)));
        emit(group, levels, rest >> 12);
    }
}, |codes, side, step| {
    let is_down = side.pick([0; 4]) & (8 * EVERY_BYTE);
    Group::new(each!(i < 8 => (codes[i] | is_down).look_up(IQ1)), odd(side.field(0, 3)).times(step))
});

// Each nibble of the side bits says in its top bit whether eight weights are moved down. The first two hold the factors.
coded!(IQ1_M: 56 bytes, SmallHalves around 16, 2 + 16 bits, |block| {
    // The step is spread over the top nibbles of the four words that hold the factors.
    let [_, _, first, second] = block.quads(40);
    let step = first.field(12, 4) | ((first >> 28) << 4) | (second.field(12, 4) << 8) | ((second >> 28) << 12);
    block.lanes.mul(step.half(), block.lanes.splat(0.125))
}, |block, emit| {
    let codebook = &*codebooks::IQ1;
    let lows = block.eight_quads(0);
    let rests = block.quads(32);
    let [_, _, first, second] = block.quads(40);
    for group in 0..8 {
        let rest = rests[group / 2] >> (group % 2 * 16);
        let levels = split(each!(i < 4 => (lows[group].byte(i) | ((rest >> (4 * i)) << 8)).gather(codebook)));
        let both = [first, second][group / 4] >> (group / 2 % 2 * 16 + group % 2 * 6);
        emit(group, levels, (rest & 0x8888) | (both & 7) | ((both << 1) & 0x70));
    }
}, |codes, side, step| {
    let is_down = each!(i < 4 => (side >> (4 * i)).pick([0; 4]) & (8 * EVERY_BYTE));
    let factors = odd(side & 7) | (odd(side.field(4, 3)) << 8);
    Group::new(each!(i < 8 => (codes[i] | is_down[i / 2]).look_up(IQ1)), step).with_byte_factors(factors, 0, 0)
});
