//! What an instruction set must offer. A value of such a type proves that the CPU has it.

use bytemuck::Pod;
use half::{bf16, f16};

/// Vectors of eight or sixteen F32 lanes. Every operation is exactly rounded, so all implementations agree.
pub(crate) trait Lanes: Copy + Send + Sync + 'static {
    /// The number of lanes.
    const COUNT: usize;
    /// How many vectors fit in registers.
    const REGISTERS: usize;
    type Floats: Pod + Send + Sync;
    /// The same CPU with eight lanes, for sums whose order is defined in eight.
    type Eight: Lanes;

    fn eight(self) -> Self::Eight;
    /// Runs `body` compiled for this instruction set. What it calls must be `#[inline(always)]` to be compiled so too.
    fn run<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    /// The first `COUNT` values.
    #[inline(always)]
    fn load_f32(self, values: &[f32]) -> Self::Floats {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..Self::COUNT]))
    }
    fn load_f16(self, values: &[f16]) -> Self::Floats;
    fn load_bf16(self, values: &[bf16]) -> Self::Floats;
    /// The same values in every eight lanes.
    #[inline(always)]
    fn repeat_f32(self, values: &[f32; 8]) -> Self::Floats {
        self.load_f32(values)
    }
    #[inline(always)]
    fn repeat_f16(self, values: &[f16; 8]) -> Self::Floats {
        self.load_f16(values)
    }
    #[inline(always)]
    fn repeat_bf16(self, values: &[bf16; 8]) -> Self::Floats {
        self.load_bf16(values)
    }
    /// Writes the first `COUNT` values of `out`.
    #[inline(always)]
    fn store(self, vector: Self::Floats, out: &mut [f32]) {
        out[..Self::COUNT].copy_from_slice(bytemuck::cast_slice(&[vector]));
    }

    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + sum`, rounded once.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    /// `a` where it is greater, and else `b`.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// Adds up each vector's first eight lanes, and then its second eight if it has them, as [`sum_lanes`] does.
    fn sums(self, vectors: [Self::Floats; 4]) -> [[f32; 4]; 2];

    /// Makes the compiler finish `vector` here. A full register tile spills if later loads are moved ahead of it.
    #[inline(always)]
    fn pin(self, vector: Self::Floats) -> Self::Floats {
        vector
    }
    /// Fetches from memory into the L2 cache. A hint only: the address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

/// The order in which eight lanes are added up.
#[inline(always)]
pub(crate) fn sum_lanes([a, b, c, d, e, f, g, h]: [f32; 8]) -> f32 {
    ((a + c) + (b + d)) + ((e + g) + (f + h))
}

/// Of eight values that may sum to 255, rounding adds up to a half to each.
pub(super) const SHARE_OF_SUMS: f32 = 127.0 / 251.0;

/// The least magnitude that may become 127, if the eight values that meet in one word are to sum to at most 255.
#[inline(always)]
pub(crate) fn top_for_sums(values: &[f32; 32]) -> f32 {
    let mut top = 0;
    for half in values.as_chunks::<16>().0 {
        let sums: [f32; 4] =
            std::array::from_fn(|i| (half[i].abs() + half[i + 8].abs()) + (half[i + 4].abs() + half[i + 12].abs()));
        // Compared as integers, a NaN is the largest magnitude.
        top = top.max((sums[0] + sums[1]).to_bits()).max((sums[2] + sums[3]).to_bits());
    }
    (f32::from_bits(top) * SHARE_OF_SUMS).abs()
}

/// The integer operations that quantised weights need. A lane has 32 bits, and a segment is four lanes.
pub(crate) trait Integers: Lanes {
    /// Whether [`Self::dot_in_words`] is the cheaper way to multiply bytes.
    const PREFERS_WORDS: bool;
    /// What stands for zero among weights that fill a byte: 128 if [`Self::dot`] reads them as unsigned, and 0 if as
    /// signed. All other weights are below 128, so they read the same both ways.
    const BYTE_CENTRE: u8 = 128;
    /// Whether there is a [`Self::matrix_dot`].
    const HAS_MATRIX_DOT: bool = false;
    type Ints: Pod;

    fn splat_int(self, value: u32) -> Self::Ints;
    /// The same bytes in every segment.
    fn repeat_bytes(self, bytes: [u8; 16]) -> Self::Ints;
    /// Segment `i` holds the sixteen bytes at `first + i * step`.
    ///
    /// # Safety
    /// All those bytes must be readable.
    unsafe fn load_segments(self, first: *const u8, step: usize) -> Self::Ints;
    /// The entry of `table` that each lane's low bits name. `N` is a power of two.
    fn gather<const N: usize>(self, table: &[u32; N], indices: Self::Ints) -> Self::Ints;

    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, a: Self::Ints, bits: usize) -> Self::Ints;
    fn shift_right(self, a: Self::Ints, bits: usize) -> Self::Ints;
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Adds `amount` to each byte of `base` for which `flags` has the one bit that `bits` has in that byte.
    fn add_where(self, base: Self::Ints, flags: Self::Ints, bits: u32, amount: u8) -> Self::Ints;
    /// For each byte of `indices`, that byte of the same segment of `table`. An index is below 16, or 255 for zero.
    fn shuffle(self, table: Self::Ints, indices: Self::Ints) -> Self::Ints;
    /// In each segment, lanes `[a0, b0, a1, b1]` and `[a2, b2, a3, b3]`.
    fn interleave(self, a: Self::Ints, b: Self::Ints) -> [Self::Ints; 2];
    /// In each segment, lanes `[a0, a1, b0, b1]` and `[a2, a3, b2, b3]`.
    fn interleave_pairs(self, a: Self::Ints, b: Self::Ints) -> [Self::Ints; 2];

    fn to_floats(self, signed: Self::Ints) -> Self::Floats;
    /// The F16 in the low half of each lane.
    fn widen_halves(self, halves: Self::Ints) -> Self::Floats;

    /// Adds each lane's four byte products to it. Two neighbouring products must add up to less than 2^15.
    fn dot(self, sum: Self::Ints, stored: Self::Ints, signed: Self::Ints) -> Self::Ints;
    /// The same, but each 16-bit word takes its own two products, and wraps.
    fn dot_in_words(self, sum: Self::Ints, stored: Self::Ints, signed: Self::Ints) -> Self::Ints;
    /// Each segment holds eight bytes of two rows, and of two tokens. Adds their products to lane `2 * token + row`.
    fn matrix_dot(self, _sum: Self::Ints, _stored: Self::Ints, _signed: Self::Ints) -> Self::Ints {
        unreachable!("only called with `HAS_MATRIX_DOT`")
    }
    /// The sum of the products of each lane's two signed words.
    fn weigh_words(self, words: Self::Ints, factors: Self::Ints) -> Self::Ints;

    /// The largest magnitude, or a NaN if there is one. With `PAIRS`, the sum of two neighbours counts too.
    fn largest_magnitude<const PAIRS: bool>(self, values: &[f32; 32]) -> f32;
    /// The larger of that with pairs, and [`top_for_sums`].
    #[inline(always)]
    fn largest_with_sums(self, values: &[f32; 32]) -> f32 {
        // Without this, the compiler vectorises across groups, with gathers.
        let for_sums = top_for_sums(std::hint::black_box(values));
        f32::from_bits(for_sums.to_bits().max(self.largest_magnitude::<true>(values).to_bits()))
    }
    /// The values times `factor`, rounded to bytes with ties to even; and for each half of them, the sums of the first
    /// and of the second pairs of its quads.
    fn round_to_bytes(self, values: &[f32; 32], factor: f32) -> ([u32; 8], [[i16; 2]; 2]);
}
