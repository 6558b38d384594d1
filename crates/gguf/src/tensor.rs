//! Tensor types, and tensors in a mapped file.

use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;

macro_rules! tensor_types {
    ($($name:ident = $id:literal: $values:literal in $bytes:literal,)*) => {
        /// How a tensor's values are stored, numbered as in the file.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "each variant is the name that GGUF gives the type")]
        pub enum TensorType {
            $($name = $id,)*
        }

        impl TensorType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Values and bytes in one block.
            pub fn block(self) -> (usize, usize) {
                match self {
                    $(Self::$name => ($values, $bytes),)*
                }
            }
        }
    };
}

tensor_types! {
    F32 = 0: 1 in 4,
    F16 = 1: 1 in 2,
    Q4_0 = 2: 32 in 18,
    Q4_1 = 3: 32 in 20,
    Q5_0 = 6: 32 in 22,
    Q5_1 = 7: 32 in 24,
    Q8_0 = 8: 32 in 34,
    Q8_1 = 9: 32 in 36,
    Q2_K = 10: 256 in 84,
    Q3_K = 11: 256 in 110,
    Q4_K = 12: 256 in 144,
    Q5_K = 13: 256 in 176,
    Q6_K = 14: 256 in 210,
    Q8_K = 15: 256 in 292,
    IQ2_XXS = 16: 256 in 66,
    IQ2_XS = 17: 256 in 74,
    IQ3_XXS = 18: 256 in 98,
    IQ1_S = 19: 256 in 50,
    IQ4_NL = 20: 32 in 18,
    IQ3_S = 21: 256 in 110,
    IQ2_S = 22: 256 in 82,
    IQ4_XS = 23: 256 in 136,
    I8 = 24: 1 in 1,
    I16 = 25: 1 in 2,
    I32 = 26: 1 in 4,
    I64 = 27: 1 in 8,
    F64 = 28: 1 in 8,
    IQ1_M = 29: 256 in 56,
    BF16 = 30: 1 in 2,
    TQ1_0 = 34: 256 in 54,
    TQ2_0 = 35: 256 in 66,
    MXFP4 = 39: 32 in 17,
    NVFP4 = 40: 64 in 36,
    Q1_0 = 41: 128 in 18,
    Q2_0 = 42: 64 in 18,
}

impl TensorType {
    /// Bytes in a row of `width` values, if that is a whole number of blocks.
    pub fn row_bytes(self, width: usize) -> Option<usize> {
        let (values, bytes) = self.block();
        width.is_multiple_of(values).then_some(width / values)?.checked_mul(bytes)
    }

    /// Whether values are stored in blocks that share a scale.
    pub fn is_quantized(self) -> bool {
        self.block().0 > 1
    }
}

impl std::fmt::Display for TensorType {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.pad(&format!("{self:?}"))
    }
}

/// A tensor's entry in the file's table.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    /// Its name in the file.
    pub name: String,
    /// Fastest axis first.
    pub shape: Vec<usize>,
    /// How its values are stored.
    pub kind: TensorType,
}

impl TensorInfo {
    /// The size of the data, unless the shape overflows or does not fit the type's blocks.
    pub fn byte_size(&self) -> Option<usize> {
        let (&width, outer) = self.shape.split_first()?;
        outer.iter().try_fold(self.kind.row_bytes(width)?, |size, &length| size.checked_mul(length))
    }
}

/// A tensor in a mapped file. Clones share the mapping.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(crate) info: TensorInfo,
    pub(crate) map: Arc<Mmap>,
    pub(crate) range: Range<usize>,
}

impl Tensor {
    /// The stored bytes: as many as the shape needs. Those of a file's own tensor are aligned to at least 8.
    pub fn data(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }

    /// A tensor called `name` for part of the slowest axis: some rows of a matrix, or some values of a vector.
    /// `None` if `part` is empty, reaches outside, or splits a block.
    pub fn slice(&self, name: &str, part: Range<usize>) -> Option<Self> {
        let (&length, inner) = self.shape.split_last()?;
        if part.is_empty() || part.end > length {
            return None;
        }
        let with_length =
            |length: usize| TensorInfo { name: name.into(), shape: [inner, &[length]].concat(), kind: self.kind };
        let info = with_length(part.len());
        let start = self.range.start + with_length(part.start).byte_size()?;
        Some(Self { range: start..start + info.byte_size()?, info, map: self.map.clone() })
    }

    /// Drops the tensor's pages from this process. Reading them again maps them again.
    pub fn release(&self) {
        crate::mapping::release(&self.map, self.range.clone());
    }

    /// The same for some of its rows, counted through all axes but the first.
    pub fn release_rows(&self, rows: Range<usize>) {
        let row_bytes = self.kind.row_bytes(self.shape[0]).unwrap_or(0);
        let place = |row: usize| self.range.start + row.saturating_mul(row_bytes).min(self.range.len());
        crate::mapping::release(&self.map, place(rows.start)..place(rows.end));
    }
}

impl std::ops::Deref for Tensor {
    type Target = TensorInfo;

    fn deref(&self) -> &TensorInfo {
        &self.info
    }
}
