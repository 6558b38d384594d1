//! Views of row-major F32 data.

use std::marker::PhantomData;
use std::ops::Range;

/// Equally wide rows, which may be some of the columns of wider ones.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    data: &'a [f32],
    stride: usize,
    first_column: usize,
    width: usize,
}

impl<'a> Rows<'a> {
    /// `data` as rows of `width` values.
    pub fn new(data: &'a [f32], width: usize) -> Self {
        assert!(data.len().is_multiple_of(width));
        Self { data, stride: width, first_column: 0, width }
    }

    /// The same rows, with only these columns.
    pub fn columns(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.width);
        Self { first_column: self.first_column + range.start, width: range.len(), ..self }
    }

    /// The number of rows.
    pub fn count(&self) -> usize {
        self.data.len() / self.stride
    }

    /// The number of values in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The row at `index`.
    #[inline]
    pub fn row(&self, index: usize) -> &'a [f32] {
        &self.data[index * self.stride + self.first_column..][..self.width]
    }
}

/// Output rows that several tasks fill at once, each its own cells.
#[derive(Clone, Copy)]
pub(crate) struct SharedRows<'a> {
    start: *mut f32,
    length: usize,
    stride: usize,
    _borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the only access is `cells`, whose callers promise that no two threads hold the same cell.
unsafe impl Sync for SharedRows<'_> {}
// SAFETY: as above.
unsafe impl Send for SharedRows<'_> {}

impl<'a> SharedRows<'a> {
    pub fn new(data: &'a mut [f32], stride: usize) -> Self {
        Self { start: data.as_mut_ptr(), length: data.len(), stride, _borrow: PhantomData }
    }

    /// Where a cell is, for a prefetch.
    #[inline]
    pub fn address(self, row: usize, column: usize) -> *const f32 {
        self.start.wrapping_add(row * self.stride + column)
    }

    /// # Safety
    /// No other reference to these cells may exist while the result is in use.
    #[inline]
    pub unsafe fn cells(self, row: usize, first_column: usize, count: usize) -> &'a mut [f32] {
        let first = row * self.stride + first_column;
        assert!(first + count <= self.length);
        // SAFETY: the range was just checked, and the caller promises exclusive use.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(first), count) }
    }
}
