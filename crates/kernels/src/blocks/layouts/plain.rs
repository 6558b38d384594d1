//! The types that store each weight as a whole number, under one scale for the block.

use crate::blocks::groups::Group;
use crate::blocks::inputs::Input;
use crate::blocks::layout::{Scaled, layout};
use crate::blocks::packed::{Block, EVERY_BYTE, Quad, each};
use crate::lanes::Integers;

/// What turns four signed bytes into stored weights.
const fn byte_centres<L: Integers>() -> u32 {
    L::BYTE_CENTRE as u32 * EVERY_BYTE
}

layout!(Q8_0: 34 bytes, 1 x Large around 128, |block, emit| {
    emit(0, Group::new(Self::weights(block, 2), block.quad(0).half()));
}
    /// Multiplies each row where it is, and transposes only the sums, which spares ten shuffles of sixteen.
    #[inline(always)]
    fn multiply_one<L: Integers>(block: Block<L>, input: &Input, sum: L::Floats) -> Option<L::Floats> {
        let lanes = block.lanes;
        let mut rows = [lanes.splat_int(0); 4];
        each!(half < 2 => {
            let values = lanes.repeat_bytes(bytemuck::cast::<_, [_; 2]>(input.quads)[half]);
            let signed = block.segments(2 + 16 * half);
            rows = each!(row < 4 => lanes.dot(rows[row], lanes.xor(signed[row], lanes.splat_int(byte_centres::<L>())), values));
        });
        let pairs = each!(pair < 2 => {
            let [low, high] = lanes.interleave(rows[2 * pair], rows[2 * pair + 1]);
            lanes.add_ints(low, high)
        });
        let [low, high] = lanes.interleave_pairs(pairs[0], pairs[1]);
        let exact = lanes.add_ints(lanes.add_ints(low, high), lanes.splat_int(input.starts[0]));
        Some(lanes.mul_add(lanes.to_floats(exact), lanes.mul(block.quad(0).half(), lanes.splat(input.scale)), sum))
    }
);

impl Scaled for Q8_0 {
    #[inline(always)]
    fn weights<L: Integers>(block: Block<L>, at: usize) -> [Quad<L>; 8] {
        let signed = block.eight_quads(at);
        each!(i < 8 => signed[i] ^ byte_centres::<L>())
    }
}

// For inputs with limited sums, where words are preferred. Each half has a word of its own, and a factor of one.
layout!(Q8_0InWords: 34 bytes, 1 x SmallHalves around 128, |block, emit| {
    let ones = bytemuck::cast(block.lanes.splat_int(0x0001_0001));
    emit(0, Group::new(Q8_0::weights(block, 2), block.quad(0).half()).with_factors([ones; 2]));
});

layout!(Q4_0: 18 bytes, 1 x Small around 8, |block, emit| {
    emit(0, Group::new(Self::weights(block, 2), block.quad(0).half()));
});

impl Scaled for Q4_0 {
    #[inline(always)]
    fn weights<L: Integers>(block: Block<L>, at: usize) -> [Quad<L>; 8] {
        block.nibbles(at)
    }
}

layout!(Q4_1: 20 bytes, 1 x SmallWithOffset around 0, |block, emit| {
    let head = block.quad(0);
    emit(0, Group::new(block.nibbles(4), head.half()).with_offset((head >> 16).half()));
});

/// The nibbles at `at`, under their fifth bits.
#[inline(always)]
fn five_bits<L: Integers>(block: Block<L>, at: usize, fifths: Quad<L>) -> [Quad<L>; 8] {
    let nibbles = block.nibbles(at);
    each!(i < 8 => nibbles[i].add_where(fifths, i, 16))
}

layout!(Q5_0: 22 bytes, 1 x Small around 16, |block, emit| {
    let head = block.quads(0);
    emit(0, Group::new(five_bits(block, 6, (head[0] >> 16) | (head[1] << 16)), head[0].half()));
});

layout!(Q5_1: 24 bytes, 1 x SmallWithOffset around 16, |block, emit| {
    let lanes = block.lanes;
    let head = block.quads(0);
    let scale = head[0].half();
    let offset = lanes.mul_add(scale, lanes.splat(16.0), (head[0] >> 16).half());
    emit(0, Group::new(five_bits(block, 8, head[1]), scale).with_offset(offset));
});

layout!(Q2_0: 18 bytes, 2 x Small around 1, |block, emit| {
    let scale = block.quad(0).half();
    let packed = block.quads(2);
    each!(group < 2 => {
        // A byte holds a quad. Its low nibble goes to the first two bytes, and its high nibble to the last two.
        let stored = each!(i < 8 => {
            let four = packed[2 * group + i / 4];
            let index = i as u8 % 4;
            let nibbles = four.bits(0, 4).pick([index, index, 255, 255]) | four.bits(4, 4).pick([255, 255, index, index]);
            (nibbles & 0x0C03_0C03).look_up([0, 1, 2, 3, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0])
        });
        emit(group, Group::new(stored, scale));
    });
});

layout!(Q1_0: 18 bytes, 4 x Small around 1, |block, emit| {
    let scale = block.quad(0).half();
    let signs = block.quads(2);
    let zero = Quad { vector: block.lanes.splat_int(0), ..signs[0] };
    each!(group < 4 => emit(group, Group::new(each!(i < 8 => zero.add_where(signs[group], i, 2)), scale)));
});
