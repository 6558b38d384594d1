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
    fn is_precise(&self) -> bool {
        self.columns > self.sink.tokens.len()
    }

    /// Fetches the output that [`Self::put`] will write for `columns`, which is seldom in a cache.
    #[inline(always)]
    pub fn prepare<L: Lanes>(&self, lanes: L, first_row: usize, columns: Range<usize>, rows: usize) {
        for column in columns {
            let start = self.sink.address(column >> usize::from(self.is_precise()), self.rows.start + first_row);
            for line in 0..=rows.div_ceil(16) {
                lanes.prefetch(start.wrapping_add((16 * line).min(rows - 1)).cast());
            }
        }
    }

    /// Delivers the results of the columns from `first_column` on, for the task's rows from `first_row` on, less any
    /// padding.
    #[inline(never)]
    pub fn put<L: Lanes, const P: usize>(
        &self,
        lanes: L,
        first_row: usize,
        first_column: usize,
        sums: &[[L::Floats; P]],
    ) {
        let parts = 1 + usize::from(self.is_precise());
        let left = self.rows.len().saturating_sub(first_row);
        lanes.run(
            #[inline(always)]
            || {
                for (token, sums) in (first_column / parts..).zip(sums.chunks(parts)) {
                    let mut results = sums[0];
                    if let Some(fine) = sums.get(1) {
                        for p in 0..P {
                            results[p] = lanes.add(results[p], fine[p]);
                        }
                    }
                    let results: &[f32] = bytemuck::cast_slice(&results);
                    // A constant length makes the usual case plain stores.
                    if left >= results.len() {
                        self.sink.put(token, self.rows.start + first_row, results);
                    } else if left > 0 {
                        self.sink.put(token, self.rows.start + first_row, &results[..left]);
                    }
                }
            },
        );
    }
}
