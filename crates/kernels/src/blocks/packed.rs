//! Reading the same block of several rows at once, so that a vector lane is a row.

use std::marker::PhantomData;
use std::ops::{Add, BitAnd, BitOr, BitXor, Range, Shl, Shr};

use crate::lanes::Integers;

/// An array of an expression's values for each index. Unlike a closure, it is sure to be unrolled and inlined.
macro_rules! each {
    ($index:ident < 2 => $value:expr) => { each!(@ $index, $value, 0 1) };
    ($index:ident < 4 => $value:expr) => { each!(@ $index, $value, 0 1 2 3) };
    ($index:ident < 8 => $value:expr) => { each!(@ $index, $value, 0 1 2 3 4 5 6 7) };
    (@ $index:ident, $value:expr, $($number:literal)*) => { [$({ let $index: usize = $number; $value }),*] };
}
pub(super) use each;

/// Four bytes of every row. The operators work on all 32 bits of a lane.
#[derive(Clone, Copy)]
pub(super) struct Quad<L: Integers> {
    pub lanes: L,
    pub vector: L::Ints,
}

macro_rules! operator {
    ($trait:ident, $method:ident, $operation:ident) => {
        impl<L: Integers> $trait for Quad<L> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.with(self.lanes.$operation(self.vector, other.vector))
            }
        }

        impl<L: Integers> $trait<u32> for Quad<L> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: u32) -> Self {
                self.with(self.lanes.$operation(self.vector, self.lanes.splat_int(other)))
            }
        }
    };
    ($trait:ident<usize>, $method:ident, $operation:ident) => {
        impl<L: Integers> $trait<usize> for Quad<L> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, bits: usize) -> Self {
                self.with(self.lanes.$operation(self.vector, bits))
            }
        }
    };
}

operator!(Add, add, add_ints);
operator!(BitAnd, bitand, and);
operator!(BitOr, bitor, or);
operator!(BitXor, bitxor, xor);
operator!(Shl<usize>, shl, shift_left);
operator!(Shr<usize>, shr, shift_right);

/// Times a byte, this is that byte four times.
pub(super) const EVERY_BYTE: u32 = 0x0101_0101;

impl<L: Integers> Quad<L> {
    #[inline(always)]
    fn with(self, vector: L::Ints) -> Self {
        Self { vector, ..self }
    }

    /// `count` bits of every byte, from bit `first` on.
    #[inline(always)]
    pub fn bits(self, first: usize, count: usize) -> Self {
        self.bits_at(first, count, 0)
    }

    /// The same bits, moved to start at bit `place`.
    #[inline(always)]
    pub fn bits_at(self, first: usize, count: usize, place: usize) -> Self {
        let moved = if first < place { self << (place - first) } else { self >> (first - place) };
        moved & ((((1 << count) - 1) << place) * EVERY_BYTE)
    }

    /// `count` bits of the whole lane, from bit `first` on.
    #[inline(always)]
    pub fn field(self, first: usize, count: usize) -> Self {
        (self >> first) & ((1 << count) - 1)
    }

    /// The bytes of each lane that `sources` name, with 255 for a zero.
    #[inline(always)]
    pub fn pick(self, sources: [u8; 4]) -> Self {
        let indices = each!(lane < 4 => each!(byte < 4 => sources[byte].saturating_add(4 * lane as u8)));
        self.with(self.lanes.shuffle(self.vector, self.lanes.repeat_bytes(bytemuck::cast(indices))))
    }

    /// One byte of each lane, as a number.
    #[inline(always)]
    pub fn byte(self, index: usize) -> Self {
        self.pick([index as u8, 255, 255, 255])
    }

    /// The entry of `table` that each byte names. Every byte must be below 16.
    #[inline(always)]
    pub fn look_up(self, table: [u8; 16]) -> Self {
        self.with(self.lanes.shuffle(self.lanes.repeat_bytes(table), self.vector))
    }

    /// The entry of `table` that each lane's low bits name.
    #[inline(always)]
    pub fn gather<const N: usize>(self, table: &[u32; N]) -> Self {
        self.with(self.lanes.gather(table, self.vector))
    }

    /// Adds `amount` to each byte whose bit is set in the `nibble`th four bits of `flags`.
    #[inline(always)]
    pub fn add_where(self, flags: Self, nibble: usize, amount: u8) -> Self {
        let flags = flags.pick([nibble as u8 / 2; 4]);
        self.with(self.lanes.add_where(self.vector, flags.vector, 0x0804_0201 << (nibble % 2 * 4), amount))
    }

    /// Each lane's signed number.
    #[inline(always)]
    pub fn to_floats(self) -> L::Floats {
        self.lanes.to_floats(self.vector)
    }

    /// `step` times each lane's signed number.
    #[inline(always)]
    pub fn times(self, step: L::Floats) -> L::Floats {
        self.lanes.mul(step, self.to_floats())
    }

    /// The F16 in each lane's low half.
    #[inline(always)]
    pub fn half(self) -> L::Floats {
        self.lanes.widen_halves(self.vector)
    }
}

/// Hides how an address changes in a loop. The compiler would keep a pointer for every row, and spill them.
#[inline(always)]
fn opaque(pointer: *const u8) -> *const u8 {
    let mut address = pointer.expose_provenance();
    // SAFETY: the template is a comment, so nothing runs.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags)) };
    std::ptr::with_exposed_provenance(address)
}

/// The same block of `L::COUNT` rows.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, L> {
    pub lanes: L,
    start: *const u8,
    stride: usize,
    bytes: usize,
    /// Whether the rows have been repacked, so that a quad is one load. It is a constant wherever it is read.
    is_in_lanes: bool,
    _rows: PhantomData<&'a [u8]>,
}

impl<'a, L: Integers> Block<'a, L> {
    /// The blocks in `range`, of `bytes` each, from `L::COUNT` rows.
    #[inline(always)]
    pub fn all(
        lanes: L,
        rows: &'a [u8],
        bytes: usize,
        is_in_lanes: bool,
        range: Range<usize>,
    ) -> impl Iterator<Item = Self> {
        let stride = rows.len() / L::COUNT;
        assert!(range.end <= stride / bytes);
        let first = rows.as_ptr();
        let step = if is_in_lanes { L::COUNT * bytes } else { bytes };
        range.map(move |index| Self {
            lanes,
            start: opaque(first.wrapping_add(index * step)),
            is_in_lanes,
            stride,
            bytes,
            _rows: PhantomData,
        })
    }

    /// Sixteen bytes of each row as they lie: segment `s` of vector `v` is from row `4 * s + v`.
    #[inline(always)]
    pub fn segments(self, at: usize) -> [L::Ints; 4] {
        assert!(at + 16 <= self.bytes && !self.is_in_lanes);
        // SAFETY: `all` checked that every row's block lies inside the data, and these bytes are inside the block.
        unsafe { each!(row < 4 => self.lanes.load_segments(self.start.add(row * self.stride + at), 4 * self.stride)) }
    }

    /// Quad number `index` of repacked rows.
    #[inline(always)]
    fn stored_quad(self, index: usize) -> Quad<L> {
        assert!(4 * index + 4 <= self.bytes && self.is_in_lanes);
        // SAFETY: `all` checked that the block's `L::COUNT * bytes` bytes lie inside the data, and these are among them.
        let bytes = unsafe { std::slice::from_raw_parts(self.start.add(4 * L::COUNT * index), 4 * L::COUNT) };
        Quad { lanes: self.lanes, vector: bytemuck::pod_read_unaligned(bytes) }
    }

    /// Sixteen bytes of each row.
    #[inline(always)]
    pub fn quads(self, at: usize) -> [Quad<L>; 4] {
        if self.is_in_lanes {
            return each!(i < 4 => self.repacked_quad(at + 4 * i));
        }
        let lanes = self.lanes;
        let [a, b, c, d] = self.segments(at);
        let ab = lanes.interleave(a, b);
        let cd = lanes.interleave(c, d);
        let pairs = each!(half < 2 => lanes.interleave_pairs(ab[half], cd[half]));
        each!(i < 4 => Quad { lanes, vector: pairs[i / 2][i % 2] })
    }

    /// Thirty-two bytes of each row.
    #[inline(always)]
    pub fn eight_quads(self, at: usize) -> [Quad<L>; 8] {
        let halves = [self.quads(at), self.quads(at + 16)];
        each!(i < 8 => halves[i / 4][i % 4])
    }

    #[inline(always)]
    fn repacked_quad(self, at: usize) -> Quad<L> {
        let (first, skipped) = (self.stored_quad(at / 4), at % 4 * 8);
        if skipped == 0 { first } else { (first >> skipped) | (self.stored_quad(at / 4 + 1) << (32 - skipped)) }
    }

    /// Four bytes of each row, or as many as the block has left.
    #[inline(always)]
    pub fn quad(self, at: usize) -> Quad<L> {
        if self.is_in_lanes {
            return self.repacked_quad(at);
        }
        let start = at.min(self.bytes - 16);
        let quads = self.quads(start);
        let skipped = at - start;
        assert!(skipped.is_multiple_of(4) || skipped > 12, "the bytes would lie in two quads");
        quads[skipped / 4] >> (skipped % 4 * 8)
    }

    /// The entry of `table` that the low bits of each row's bytes from `at` on name. `indices` has those bytes too.
    #[inline(always)]
    pub fn entries<const N: usize>(self, table: &[u32; N], at: usize, indices: Quad<L>) -> Quad<L> {
        // With eight lanes, loads straight from the file are faster than a gather.
        if L::COUNT > 8 {
            return indices.gather(table);
        }
        assert!(at + 2 <= self.bytes && !self.is_in_lanes);
        let entries = each!(row < 8 => {
            // SAFETY: `all` checked that every row's block lies inside the data, and these bytes are inside the block.
            let index = unsafe { self.start.add(row.min(L::COUNT - 1) * self.stride + at).cast::<u16>().read_unaligned() };
            table[usize::from(u16::from_le(index)) % N]
        });
        Quad { vector: bytemuck::pod_read_unaligned(bytemuck::cast_slice(&entries[..L::COUNT])), ..indices }
    }

    /// The 32 low nibbles, and then high nibbles, of sixteen bytes.
    #[inline(always)]
    pub fn nibbles(self, at: usize) -> [Quad<L>; 8] {
        let quads = self.quads(at);
        each!(i < 8 => quads[i % 4].bits(i / 4 * 4, 4))
    }
}
