//! The types whose weights are -1, 0 or 1.

use crate::blocks::groups::Group;
use crate::blocks::layout::layout;
use crate::blocks::packed::{Block, Quad, each};
use crate::lanes::Integers;

layout!(TQ2_0: 66 bytes, 8 x Small around 1, |block, emit| {
    let scale = block.quad(64).half();
    for part in 0..2 {
        let packed = block.eight_quads(32 * part);
        each!(index < 4 => emit(4 * part + index, Group::new(each!(i < 8 => packed[i].bits(2 * index, 2)), scale)));
    }
});

/// Bytes that are fractions in base three, the even and the odd ones apart so that each has room to grow.
struct Digits<L: Integers>([Quad<L>; 2]);

impl<L: Integers> Digits<L> {
    #[inline(always)]
    fn new(bytes: Quad<L>) -> Self {
        Self([bytes, bytes >> 8])
    }

    /// Each byte's next digit, which is what tripling it carries.
    #[inline(always)]
    fn next(&mut self) -> Quad<L> {
        self.0 = each!(i < 2 => tripled(self.0[i]));
        self.0[0].pick([1, 255, 3, 255]) | (self.0[1] & 0x0300_0300)
    }
}

/// Three times the low byte of each 16-bit word.
#[inline(always)]
fn tripled<L: Integers>(words: Quad<L>) -> Quad<L> {
    let lanes = words.lanes;
    // Where products read a byte as unsigned, this is one instruction.
    if L::BYTE_CENTRE == 128 {
        let vector = lanes.dot_in_words(lanes.splat_int(0), words.vector, lanes.splat_int(0x0003_0003));
        return Quad { lanes, vector };
    }
    let low = words & 0x00FF_00FF;
    low + low + low
}

layout!(TQ1_0: 54 bytes, 8 x Small around 1, |block, emit| {
    let scale = block.quad(52).half();
    let first = block.eight_quads(0);
    let mut first = each!(i < 8 => Digits::new(first[i]));
    for group in 0..5 {
        emit(group, Group::new(each!(i < 8 => first[i].next()), scale));
    }
    let second = block.quads(32);
    let mut second = each!(i < 4 => Digits::new(second[i]));
    for group in 5..7 {
        emit(group, Group::new(each!(i < 8 => second[i % 4].next()), scale));
    }
    let mut last = Digits::new(block.quads(36)[3]);
    emit(7, Group::new(each!(i < 8 => if i < 4 { second[i % 4].next() } else { last.next() }), scale));
});
