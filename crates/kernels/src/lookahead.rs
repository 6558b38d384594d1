//! Fetches the next rows a few lines at a time while these are worked on, so that the memory bus and the multipliers
//! are busy at once.

use crate::lanes::Lanes;

/// A core reads several streams faster than one, because each has the hardware's own prefetcher behind it.
const STREAMS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    /// Where each stream is, beginning with the one whose turn it is.
    streams: [*const u8; STREAMS],
}

impl Lookahead {
    /// For as many bytes after `rows` as it has.
    #[inline(always)]
    pub fn after(rows: &[u8]) -> Self {
        Self {
            streams: std::array::from_fn(|index| rows.as_ptr().wrapping_add(rows.len() + index * rows.len() / STREAMS)),
        }
    }

    #[inline(always)]
    pub fn fetch<L: Lanes>(&mut self, lanes: L, bytes: usize) {
        let [first, second, third, fourth] = self.streams;
        for line in 0..bytes.div_ceil(64) {
            lanes.prefetch(first.wrapping_add(64 * line));
        }
        self.streams = [second, third, fourth, first.wrapping_add(bytes)];
    }
}
