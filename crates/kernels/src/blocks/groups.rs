//! Thirty-two unpacked weights of several rows, a row to a lane, and how they are multiplied.
//!
//! A weight is `scale * factor * (stored - centre) + offset`. The types differ in which of those they have.

use bytemuck::{Pod, Zeroable, cast};

use super::inputs::Input;
use super::packed::{Quad, each};
use crate::lanes::Integers;

/// What the multiplication needs to know about a type.
pub(super) trait Kind {
    /// Whether each sixteen weights have a factor of their own.
    const HAS_FACTORS: bool;
    /// None, one, or one for each sixteen weights.
    const OFFSETS: usize;
    /// Whether a 16-bit word can hold its share of a sum: no weight is further than 16 from the centre, or than 32
    /// if the halves have factors, which must then be small whole numbers.
    const FITS_WORDS: bool;
}

macro_rules! kinds {
    ($($name:ident { factors: $factors:literal, offsets: $offsets:literal, fits_words: $words:literal })*) => {$(
        pub(super) struct $name;

        impl Kind for $name {
            const HAS_FACTORS: bool = $factors;
            const OFFSETS: usize = $offsets;
            const FITS_WORDS: bool = $words;
        }
    )*};
}

kinds! {
    Small { factors: false, offsets: 0, fits_words: true }
    SmallWithOffset { factors: false, offsets: 1, fits_words: true }
    Large { factors: false, offsets: 0, fits_words: false }
    SmallHalves { factors: true, offsets: 0, fits_words: true }
    SmallHalvesWithOffsets { factors: true, offsets: 2, fits_words: true }
    LargeHalves { factors: true, offsets: 0, fits_words: false }
}

/// Whether `L` multiplies weights of kind `K` in 16-bit words.
pub(super) const fn uses_words<L: Integers, K: Kind>() -> bool {
    L::PREFERS_WORDS && K::FITS_WORDS
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Group<L: Integers> {
    quads: [L::Ints; 8],
    scale: L::Floats,
    offsets: [L::Floats; 2],
    /// F32, or with [`uses_words`] a whole number in both words of a lane.
    factors: [L::Floats; 2],
}

// SAFETY: every field is made of `Pod` vectors.
unsafe impl<L: Integers> Zeroable for Group<L> {}
// SAFETY: as above, and `Ints` and `Floats` both have `L::COUNT` lanes of 32 bits, so there is no padding.
unsafe impl<L: Integers> Pod for Group<L> {}

impl<L: Integers> Group<L> {
    #[inline(always)]
    pub fn new(stored: [Quad<L>; 8], scale: L::Floats) -> Self {
        Self { quads: each!(i < 8 => stored[i].vector), scale, ..Self::zeroed() }
    }

    #[inline(always)]
    pub fn with_offset(self, offset: L::Floats) -> Self {
        self.with_offsets([offset; 2])
    }

    #[inline(always)]
    pub fn with_offsets(self, offsets: [L::Floats; 2]) -> Self {
        Self { offsets, ..self }
    }

    /// For the kinds that fit words. The factors are bytes `first` and `first + 1` of `bytes`, less `centre`.
    #[inline(always)]
    pub fn with_byte_factors(self, bytes: Quad<L>, first: usize, centre: u16) -> Self {
        let factors = each!(half < 2 => {
            let index = (first + half) as u8;
            if L::PREFERS_WORDS {
                // Setting the top bit of each word first keeps the lower one from borrowing.
                let less = (0x8000 - u32::from(centre)) * 0x0001_0001;
                let words = bytes.pick([index, 255, index, 255]);
                cast(if centre == 0 { words.vector } else { ((words + less) ^ 0x8000_8000).vector })
            } else {
                (bytes.byte(first + half) + u32::from(centre).wrapping_neg()).to_floats()
            }
        });
        self.with_factors(factors)
    }

    /// For the kinds that do not fit words.
    #[inline(always)]
    pub fn with_factors(self, factors: [L::Floats; 2]) -> Self {
        Self { factors, ..self }
    }

    /// Copies only what kind `K` has, in the form that [`accumulate_unpacked`] takes.
    #[inline(always)]
    pub fn copy_to<K: Kind>(self, lanes: L, target: &mut Self) {
        target.quads = self.quads;
        if L::HAS_MATRIX_DOT {
            // Of each segment's four rows, one vector now has eight bytes of the first two, and the next of the others.
            let pairs = each!(step < 4 => lanes.interleave(self.quads[2 * step], self.quads[2 * step + 1]));
            target.quads = each!(i < 8 => pairs[i / 2][i % 2]);
        }
        target.scale = self.scale;
        for half in 0..K::OFFSETS {
            target.offsets[half] = self.offsets[half];
        }
        if K::HAS_FACTORS {
            target.factors = self.factors;
        }
    }
}

/// Adds the products of `P` vectors of rows and `T` tokens to their running sums.
#[inline(always)]
pub(super) fn accumulate<L: Integers, K: Kind, const P: usize, const T: usize>(
    lanes: L,
    weights: &[Group<L>; P],
    inputs: [&Input; T],
    sums: &mut [[L::Floats; P]; T],
) {
    let mut first = starts::<L, P, T>(lanes, inputs, 0);
    add_half::<L, K, P, T>(lanes, weights, inputs, 0, &mut first);
    let mut last = if K::HAS_FACTORS { starts::<L, P, T>(lanes, inputs, 1) } else { first };
    add_half::<L, K, P, T>(lanes, weights, inputs, 1, &mut last);
    for t in 0..T {
        for p in 0..P {
            sums[t][p] = add_group::<L, K>(lanes, &weights[p], inputs[t], [first[t][p], last[t][p]], sums[t][p]);
        }
    }
}

/// The same for groups that [`Group::copy_to`] wrote.
#[inline(always)]
pub(super) fn accumulate_unpacked<L: Integers, K: Kind, const P: usize, const T: usize>(
    lanes: L,
    weights: &[Group<L>; P],
    inputs: [&Input; T],
    sums: &mut [[L::Floats; P]; T],
) {
    if !L::HAS_MATRIX_DOT {
        return accumulate::<L, K, P, T>(lanes, weights, inputs, sums);
    }
    each!(pair < 2 => if 2 * pair < T {
        const { assert!(!L::HAS_MATRIX_DOT || L::REGISTERS < 32, "larger tiles have more than two pairs") };
        // An odd token is paired with itself.
        let tokens = [2 * pair, (2 * pair + 1).min(T - 1)];
        let inputs = [inputs[tokens[0]], inputs[tokens[1]]];
        let first = matrix_half(lanes, weights, inputs, 0, None);
        let last = matrix_half(lanes, weights, inputs, 1, if K::HAS_FACTORS { None } else { Some(first) });
        for p in 0..P {
            let first = lanes.interleave_pairs(first[p][0], first[p][1]);
            let last = lanes.interleave_pairs(last[p][0], last[p][1]);
            each!(side < 2 => if 2 * pair + side < T {
                let sum = &mut sums[tokens[side]][p];
                *sum = add_group::<L, K>(lanes, &weights[p], inputs[side], [first[side], last[side]], *sum);
            });
        }
    });
}

/// The sums of two tokens' products with half a group, in [`Integers::matrix_dot`]'s order. They go on from `earlier`.
#[inline(always)]
fn matrix_half<L: Integers, const P: usize>(
    lanes: L,
    weights: &[Group<L>; P],
    [a, b]: [&Input; 2],
    half: usize,
    earlier: Option<[[L::Ints; 2]; P]>,
) -> [[L::Ints; 2]; P] {
    let starts = lanes.interleave_pairs(lanes.splat_int(a.starts[half]), lanes.splat_int(b.starts[half]))[0];
    let mut sums = earlier.unwrap_or([[starts; 2]; P]);
    let values = each!(side < 2 => lanes.repeat_bytes(cast::<_, [_; 2]>([a, b][side].quads)[half]));
    let values = lanes.interleave_pairs(values[0], values[1]);
    each!(step < 2 => for p in 0..P {
        let quads = &weights[p].quads[4 * half + 2 * step..];
        sums[p] = each!(rows < 2 => lanes.matrix_dot(sums[p][rows], quads[rows], values[step]));
    });
    sums
}

/// Adds a group to a running `sum`, given the integer sums of its halves.
#[inline(always)]
fn add_group<L: Integers, K: Kind>(
    lanes: L,
    group: &Group<L>,
    input: &Input,
    halves: [L::Ints; 2],
    sum: L::Floats,
) -> L::Floats {
    let exact = join::<L, K>(lanes, halves, group.factors);
    let mut sum = lanes.mul_add(exact, lanes.mul(group.scale, lanes.splat(input.scale)), sum);
    for half in 0..K::OFFSETS {
        sum = lanes.mul_add(group.offsets[half], lanes.splat(input.totals[half]), sum);
    }
    sum
}

#[inline(always)]
fn starts<L: Integers, const P: usize, const T: usize>(
    lanes: L,
    inputs: [&Input; T],
    half: usize,
) -> [[L::Ints; P]; T] {
    let mut starts = [[lanes.splat_int(0); P]; T];
    for t in 0..T {
        starts[t] = [lanes.splat_int(inputs[t].starts[half]); P];
    }
    starts
}

#[inline(always)]
fn add_half<L: Integers, K: Kind, const P: usize, const T: usize>(
    lanes: L,
    weights: &[Group<L>; P],
    inputs: [&Input; T],
    half: usize,
    sums: &mut [[L::Ints; P]; T],
) {
    each!(step < 4 => {
        for t in 0..T {
            let input = lanes.splat_int(inputs[t].quads[4 * half + step]);
            for p in 0..P {
                let stored = weights[p].quads[4 * half + step];
                sums[t][p] = if uses_words::<L, K>() {
                    lanes.dot_in_words(sums[t][p], stored, input)
                } else {
                    lanes.dot(sums[t][p], stored, input)
                };
            }
        }
    });
}

/// The group's sum, from those of its halves. Without factors, the last has gone on from the first.
///
/// With whole factors it stays below 2^24, so adding in F32 gives what adding in integers does.
#[inline(always)]
fn join<L: Integers, K: Kind>(lanes: L, [first, last]: [L::Ints; 2], factors: [L::Floats; 2]) -> L::Floats {
    match (K::HAS_FACTORS, uses_words::<L, K>()) {
        (false, false) => lanes.to_floats(last),
        (false, true) => lanes.to_floats(lanes.weigh_words(last, lanes.splat_int(0x0001_0001))),
        (true, false) => {
            lanes.mul_add(lanes.to_floats(last), factors[1], lanes.mul(lanes.to_floats(first), factors[0]))
        }
        (true, true) => {
            let first = lanes.weigh_words(first, cast(factors[0]));
            lanes.to_floats(lanes.add_ints(first, lanes.weigh_words(last, cast(factors[1]))))
        }
    }
}
