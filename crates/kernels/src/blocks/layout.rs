//! What a quantised type must say about itself.

use super::groups::{Group, Kind, uses_words};
use super::inputs::{Form, Input};
use super::packed::{Block, Quad};
use crate::lanes::Integers;

pub(super) trait Layout {
    type Kind: Kind;
    /// Bytes and groups in a block.
    const BYTES: usize;
    const GROUPS: usize;
    /// The stored weight that stands for zero. 128 marks weights that fill a byte, and means `L::BYTE_CENTRE`.
    const CENTRE: u8;
    /// Whether its rows have been repacked.
    const IS_IN_LANES: bool = false;

    /// Hands `emit` each group of the block with its number, in order.
    fn unpack<L: Integers>(block: Block<L>, emit: impl FnMut(usize, Group<L>));

    /// For a block of one group that has a shorter way for a single token: `sum` with that token's products added.
    #[inline(always)]
    fn multiply_one<L: Integers>(_block: Block<L>, _input: &Input, _sum: L::Floats) -> Option<L::Floats> {
        None
    }

    fn form<L: Integers>() -> Form {
        let fills_a_byte = Self::CENTRE == 128;
        Form {
            centre: if fills_a_byte { L::BYTE_CENTRE } else { Self::CENTRE },
            limits_pairs: fills_a_byte,
            limits_sums: false,
            has_halves: Self::Kind::HAS_FACTORS,
            uses_words: uses_words::<L, Self::Kind>(),
        }
    }
}

/// A type whose block is an F16 scale, and then whole quads for one group.
pub(super) trait Scaled: Layout {
    /// The stored weights of a block whose quads begin at `at`.
    fn weights<L: Integers>(block: Block<L>, at: usize) -> [Quad<L>; 8];
}

/// Defines a type by its block's size, its groups, and how they are unpacked.
macro_rules! layout {
    (
        $name:ident: $bytes:literal bytes, $groups:literal x $kind:ident around $centre:literal,
        |$block:ident, $emit:ident| $body:block $($more:item)*
    ) => {
        pub(crate) struct $name;

        impl $crate::blocks::layout::Layout for $name {
            type Kind = $crate::blocks::groups::$kind;
            const BYTES: usize = $bytes;
            const GROUPS: usize = $groups;
            const CENTRE: u8 = $centre;

            #[inline(always)]
            fn unpack<L: Integers>($block: Block<L>, mut $emit: impl FnMut(usize, Group<L>)) $body

            $($more)*
        }
    };
}
pub(super) use layout;

/// A codebook type, in two steps, so that a repacked copy can keep what the first one gives.
pub(super) trait Coded {
    type Kind: Kind;
    const BYTES: usize;
    const CENTRE: u8;
    /// The bits of a weight's code, and of all else that a group has.
    const CODE_BITS: usize;
    const SIDE_BITS: usize;

    fn step<L: Integers>(block: Block<L>) -> L::Floats;
    /// Hands `emit` each group's number, its codes, and its side bits, above which a lane may hold anything.
    fn codes<L: Integers>(block: Block<L>, emit: impl FnMut(usize, [Quad<L>; 8], Quad<L>));
    fn group<L: Integers>(codes: [Quad<L>; 8], side: Quad<L>, step: L::Floats) -> Group<L>;
}

impl<F: Coded> Layout for F {
    type Kind = F::Kind;
    const BYTES: usize = F::BYTES;
    const GROUPS: usize = 8;
    const CENTRE: u8 = F::CENTRE;

    #[inline(always)]
    fn unpack<L: Integers>(block: Block<L>, mut emit: impl FnMut(usize, Group<L>)) {
        let step = F::step(block);
        F::codes(
            block,
            #[inline(always)]
            |group, codes, side| emit(group, F::group(codes, side, step)),
        );
    }
}
