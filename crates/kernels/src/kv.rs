//! One layer's keys and values, addressed by slot.

use half::{bf16, f16};

use crate::lanes::Element;
use crate::{Pool, Rows};

/// The type that keys or values are kept in.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant is the name that GGUF gives the type")]
pub enum Precision {
    F32,
    F16,
    BF16,
}

impl Precision {
    /// The size of one value.
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

/// One head's rows, each padded with zeros to whole vectors.
pub(crate) enum Table {
    F32(Vec<[f32; 8]>),
    F16(Vec<[f16; 8]>),
    BF16(Vec<[bf16; 8]>),
}

macro_rules! with_table {
    ($table:expr, |$rows:ident| $body:expr) => {
        match $table {
            $crate::kv::Table::F32($rows) => $body,
            $crate::kv::Table::F16($rows) => $body,
            $crate::kv::Table::BF16($rows) => $body,
        }
    };
}
pub(crate) use with_table;

impl Table {
    fn new(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32(Vec::new()),
            Precision::F16 => Self::F16(Vec::new()),
            Precision::BF16 => Self::BF16(Vec::new()),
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
    /// An empty store for `heads` key heads.
    pub fn new(heads: usize, head_size: usize, keys: Precision, values: Precision) -> Self {
        let tables = |precision| (0..heads).map(|_| Table::new(precision)).collect();
        Self { keys: tables(keys), values: tables(values), head_size }
    }

    /// Stores row `i` of `keys` and `values`, all heads side by side, in `slots[i]`.
    pub fn write(&mut self, pool: &Pool, slots: &[u32], keys: Rows, values: Rows) {
        let size = self.head_size;
        let heads = self.keys.len();
        let mut tables: Vec<_> = self.keys.iter_mut().chain(&mut self.values).collect();
        pool.for_each(&mut tables, 4 * size * slots.len(), |index, table| {
            let source = [keys, values][index / heads];
            let head = index % heads;
            with_table!(table, |rows| write_rows(rows, slots, source.columns(head * size..(head + 1) * size)));
        });
    }

    /// Forgets every slot.
    pub fn clear(&mut self) {
        self.keys.iter_mut().chain(&mut self.values).for_each(|table| with_table!(table, |rows| rows.clear()));
    }
}

fn write_rows<E: Element>(table: &mut Vec<[E; 8]>, slots: &[u32], source: Rows) {
    let vectors = source.width().div_ceil(8);
    let needed = slots.iter().max().map_or(0, |&last| (last as usize + 1) * vectors);
    if table.len() < needed {
        table.resize(needed, [E::default(); 8]);
    }
    for (row, &slot) in slots.iter().enumerate() {
        E::round_from(source.row(row), &mut table[slot as usize * vectors..].as_flattened_mut()[..source.width()]);
    }
}
