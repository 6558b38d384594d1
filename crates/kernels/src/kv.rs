//! One layer's keys and values, addressed by slot.

use std::io::{self, Write};

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use crate::lanes::Element;
use crate::{Pool, Rows};

/// The types that keys or values can be kept in.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is the name that GGUF gives the type")]
pub enum CacheType {
    F32,
    F16,
    BF16,
    Q8_0,
}

impl CacheType {
    /// The size of one head of one token.
    pub fn head_bytes(self, head_size: usize) -> usize {
        match self {
            Self::F32 => 4 * head_size,
            Self::F16 | Self::BF16 => 2 * head_size,
            Self::Q8_0 => head_size.div_ceil(32) * size_of::<ByteBlock>(),
        }
    }
}

/// Thirty-two values: `scale * byte`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ByteBlock {
    /// A BF16, which has the range that T5 needs. It is rounded up, so that no byte overflows.
    scale: u16,
    bytes: [i8; 32],
}

impl ByteBlock {
    fn new(values: &[f32]) -> Self {
        // Compared as integers, a NaN is the largest magnitude, so it reaches the result.
        let top = f32::from_bits(values.iter().fold(0, |top, value| value.abs().to_bits().max(top)));
        let scale = (top / 127.0).abs().to_bits().div_ceil(1 << 16).min(0x7FFF) as u16;
        let mut block = Self { scale, bytes: [0; 32] };
        let inverse = if block.scale().is_normal() { 1.0 / block.scale() } else { 0.0 };
        // Adding this rounds to a whole number, which is left in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        for (byte, value) in block.bytes.iter_mut().zip(values) {
            *byte = (value * inverse + ROUNDER).to_bits() as i8;
        }
        block
    }

    #[inline(always)]
    fn scale(&self) -> f32 {
        f32::from_bits(u32::from(self.scale) << 16)
    }

    /// Its values, which F32 holds exactly.
    #[inline(always)]
    pub fn decode(&self, out: &mut [f32; 32]) {
        let Self { bytes, .. } = *self;
        let scale = self.scale();
        for i in 0..32 {
            out[i] = scale * f32::from(bytes[i]);
        }
    }
}

/// Some values of a row, as they are stored.
trait Cell: Pod {
    const VALUES: usize;

    /// Fills the cells that `row` takes. Whatever it leaves of the last one is zero.
    fn encode(row: &[f32], cells: &mut [Self]);
}

impl<E: Element> Cell for [E; 8] {
    const VALUES: usize = 8;

    fn encode(row: &[f32], cells: &mut [Self]) {
        E::round_from(row, &mut cells.as_flattened_mut()[..row.len()]);
    }
}

impl Cell for ByteBlock {
    const VALUES: usize = 32;

    fn encode(row: &[f32], cells: &mut [Self]) {
        for (cell, values) in cells.iter_mut().zip(row.chunks(32)) {
            *cell = Self::new(values);
        }
    }
}

/// One head's rows.
pub(crate) enum Table {
    F32(Vec<[f32; 8]>),
    F16(Vec<[f16; 8]>),
    BF16(Vec<[bf16; 8]>),
    Q8_0(Vec<ByteBlock>),
}

macro_rules! with_cells {
    ($table:expr, |$cells:ident| $body:expr) => {
        match $table {
            Table::F32($cells) => $body,
            Table::F16($cells) => $body,
            Table::BF16($cells) => $body,
            Table::Q8_0($cells) => $body,
        }
    };
}

impl Table {
    fn new(kind: CacheType) -> Self {
        match kind {
            CacheType::F32 => Self::F32(Vec::new()),
            CacheType::F16 => Self::F16(Vec::new()),
            CacheType::BF16 => Self::BF16(Vec::new()),
            CacheType::Q8_0 => Self::Q8_0(Vec::new()),
        }
    }
}

/// Grows with the highest slot written, so its memory follows the tokens in use.
pub struct KvStore {
    pub(crate) keys: Vec<Table>,
    pub(crate) values: Vec<Table>,
    pub(crate) head_size: usize,
}

impl KvStore {
    /// An empty store for `heads` key heads, with these types for the keys and the values.
    pub fn new(heads: usize, head_size: usize, types: [CacheType; 2]) -> Self {
        let [keys, values] = types.map(|kind| (0..heads).map(|_| Table::new(kind)).collect());
        Self { keys, values, head_size }
    }

    /// Stores row `i` of `keys` and `values`, all heads side by side, in `slots[i]`.
    pub fn write(&mut self, pool: &Pool, slots: &[u32], keys: Rows, values: Rows) {
        let size = self.head_size;
        let heads = self.keys.len();
        let mut tables: Vec<_> = self.keys.iter_mut().chain(&mut self.values).collect();
        pool.for_each(&mut tables, 4 * size * slots.len(), |index, table| {
            let head = index % heads;
            let source = [keys, values][index / heads].columns(head * size..(head + 1) * size);
            with_cells!(table, |cells| {
                grow(cells, size, slots);
                for (row, &slot) in slots.iter().enumerate() {
                    Cell::encode(source.row(row), row_mut(cells, size, slot));
                }
            });
        });
    }

    /// Writes what `slots` hold as it is stored: each head's keys, and then each head's values.
    pub fn save(&self, slots: &[u32], out: &mut dyn Write) -> io::Result<()> {
        for table in self.keys.iter().chain(&self.values) {
            with_cells!(table, |cells| {
                let length = cells_in_row(cells, self.head_size);
                for run in slots.chunk_by(|a, b| a + 1 == *b) {
                    out.write_all(bytemuck::cast_slice(&cells[run[0] as usize * length..][..run.len() * length]))?;
                }
            });
        }
        Ok(())
    }

    /// Takes what [`Self::save`] wrote for `count` slots off the front of `saved`, and puts the rows from the `first`th
    /// on in `slots`. `None` if `saved` is too short.
    pub fn restore(&mut self, pool: &Pool, saved: &mut &[u8], count: usize, first: usize, slots: &[u32]) -> Option<()> {
        let size = self.head_size;
        let mut parts = Vec::new();
        for table in self.keys.iter_mut().chain(&mut self.values) {
            let bytes = with_cells!(&table, |cells| row_bytes(cells, size));
            let rows = saved.split_off(..count.checked_mul(bytes)?)?;
            parts.push((table, rows.get(first * bytes..(first + slots.len()) * bytes)?.chunks(bytes)));
        }
        pool.for_each(&mut parts, size * slots.len(), |_, (table, rows)| {
            with_cells!(table, |cells| {
                grow(cells, size, slots);
                for (row, &slot) in rows.zip(slots) {
                    bytemuck::cast_slice_mut(row_mut(cells, size, slot)).copy_from_slice(row);
                }
            });
        });
        Some(())
    }

    /// Forgets every slot.
    pub fn clear(&mut self) {
        self.keys.iter_mut().chain(&mut self.values).for_each(|table| with_cells!(table, |cells| cells.clear()));
    }
}

fn cells_in_row<C: Cell>(_: &[C], head_size: usize) -> usize {
    head_size.div_ceil(C::VALUES)
}

fn row_bytes<C: Cell>(cells: &[C], head_size: usize) -> usize {
    cells_in_row(cells, head_size) * size_of::<C>()
}

fn row_mut<C: Cell>(cells: &mut [C], head_size: usize, slot: u32) -> &mut [C] {
    let length = cells_in_row(cells, head_size);
    &mut cells[slot as usize * length..][..length]
}

fn grow<C: Cell>(cells: &mut Vec<C>, head_size: usize, slots: &[u32]) {
    let needed = slots.iter().max().map_or(0, |&last| (last as usize + 1) * cells_in_row(cells, head_size));
    if cells.capacity() < needed {
        // Room for the next tokens spares copying the table at once. Memory that is not written costs nothing.
        cells.reserve(2 * needed - cells.len());
    }
    if cells.len() < needed {
        cells.resize(needed, C::zeroed());
    }
}
