//! One thread's share of a multiplication.

use std::ops::Range;

use super::inputs::Stretch;
use crate::lanes::Lanes;
use crate::product::Sink;

/// Some rows of a matrix, padded with zeros to whole panels, and what they are multiplied by.
pub(super) struct Task<'a> {
    pub data: &'a [u8],
    pub stride: usize,
    pub rows: Range<usize>,
    /// For each stretch of a row, `columns` inputs.
    pub inputs: &'a [Stretch],
    /// The number of tokens, or twice that if they are precise.
    pub columns: usize,
    pub sink: Sink<'a>,
}

impl Task<'_> {
    /// Delivers every column's results for the rows from the task's `first` on, less any padding.
    #[inline(always)]
    pub fn put<L: Lanes, const P: usize>(&self, lanes: L, first: usize, sums: &[[L::Floats; P]]) {
        let is_precise = self.columns > self.sink.tokens.len();
        let left = self.rows.len().saturating_sub(first);
        for token in 0..self.sink.tokens.len() {
            let mut results = sums[token << usize::from(is_precise)];
            if is_precise {
                for p in 0..P {
                    results[p] = lanes.add(results[p], sums[2 * token + 1][p]);
                }
            }
            let results: &[f32] = bytemuck::cast_slice(&results);
            // A constant length makes the usual case plain stores.
            if left >= results.len() {
                self.sink.put(token, self.rows.start + first, results);
            } else if left > 0 {
                self.sink.put(token, self.rows.start + first, &results[..left]);
            }
        }
    }
}
