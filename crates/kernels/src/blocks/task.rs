//! One thread's share of a multiplication.

use std::ops::Range;

use super::groups::Group;
use super::inputs::STRETCH;
use super::unpack::Layout;
use crate::product::Sink;

pub(super) type Stretch<F> = [<<F as Layout>::Group as Group>::Input; STRETCH];

/// Some rows of a matrix, padded with zeros to whole panels.
pub(super) struct Task<'a> {
    pub data: &'a [u8],
    pub stride: usize,
    pub rows: Range<usize>,
    pub sink: Sink<'a>,
}

impl Task<'_> {
    /// Delivers one token's results for the rows from the task's `first` on, less any padding.
    #[inline(always)]
    pub fn put(&self, token: usize, first: usize, results: &[f32]) {
        match self.rows.len().saturating_sub(first) {
            0 => {}
            // A constant length makes the usual case plain stores.
            left if left >= results.len() => self.sink.put(token, self.rows.start + first, results),
            left => self.sink.put(token, self.rows.start + first, &results[..left]),
        }
    }
}
