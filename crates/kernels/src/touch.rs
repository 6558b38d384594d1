//! Reading memory for its own sake: to map a file's pages, and as the yardstick for bandwidth.

use crate::lanes::{Lanes, with_lanes};
use crate::{Isa, Pool};

/// Reads one byte of every cache line of `parts`, on all threads.
pub fn touch<'a>(pool: &Pool, parts: impl IntoIterator<Item = &'a [u8]>) {
    let chunks: Vec<_> = parts.into_iter().flat_map(|part| part.chunks(1 << 18)).collect();
    let isa = pool.isa;
    pool.run(chunks.len(), |chunk| _ = std::hint::black_box(touch_lines(isa, chunks[chunk])));
}

fn touch_lines(isa: Isa, bytes: &[u8]) -> u8 {
    with_lanes!(isa, |lanes| {
        // One core reads several streams faster than one.
        const STREAMS: usize = 4;
        let lines = bytes.as_chunks::<64>().0;
        let mut sum = 0;
        for at in 0..lines.len() / STREAMS {
            for stream in 0..STREAMS {
                let line = &lines[stream * (lines.len() / STREAMS) + at];
                lanes.prefetch(line.as_ptr().wrapping_add(1024));
                sum ^= line[0];
            }
        }
        sum
    })
}
