//! A copy of a matrix whose bytes lie as the kernels' lanes want them, made once the matrix has been used enough.
//!
//! A file stores each row's block in one piece, so every pass must transpose it. The copy has the first four bytes of
//! that block for each lane's row, then the next four, and so on. The weights are the same, and so is every result.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::MmapMut;

use crate::Pool;

/// So much of a matrix is held twice at most.
const BATCH_BYTES: usize = 4 << 20;

type Release = dyn Fn(Range<usize>) + Send + Sync;

/// The state of one matrix's copy.
pub struct Repacking {
    uses_left: AtomicU32,
    /// `None` inside if there was no memory for it.
    copy: OnceLock<Option<Repacked>>,
    release_original: Box<Release>,
}

/// A matrix as its file has it.
pub(crate) struct Original<'a> {
    pub data: &'a [u8],
    pub row_bytes: usize,
    pub block_bytes: usize,
    /// The most rows that a kernel takes at a time.
    pub panel_rows: usize,
}

pub(crate) struct Repacked {
    lanes: usize,
    /// Its rows are padded with zeros to whole panels.
    pub data: MmapMut,
    /// The bytes for each row.
    pub stride: usize,
}

impl Repacking {
    /// The copy is made after `uses` multiplications. `release_original` is called with the rows that it has taken.
    pub fn after(uses: u32, release_original: impl Fn(Range<usize>) + Send + Sync + 'static) -> Self {
        Self { uses_left: uses.into(), copy: OnceLock::new(), release_original: Box::new(release_original) }
    }

    /// Whether the copy has been made.
    pub fn is_done(&self) -> bool {
        self.copy.get().is_some_and(Option::is_some)
    }

    /// Counts a use of `original` by vectors of `lanes` rows, and gives the copy if there is one by now.
    pub(crate) fn use_once(&self, pool: &Pool, original: Original, lanes: usize) -> Option<&Repacked> {
        let is_due =
            || self.uses_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err();
        if self.copy.get().is_none() && pool.repacks && (pool.is_eager.get() || is_due()) {
            self.copy.get_or_init(|| Repacked::new(pool, original, lanes, &self.release_original));
        }
        self.copy.get()?.as_ref().filter(|copy| copy.lanes == lanes)
    }
}

impl Repacked {
    fn new(pool: &Pool, original: Original, lanes: usize, release: &Release) -> Option<Self> {
        let Original { data: rows, row_bytes, block_bytes, panel_rows } = original;
        let stride = row_bytes / block_bytes * block_bytes.next_multiple_of(4);
        let mut data = MmapMut::map_anon((rows.len() / row_bytes).next_multiple_of(panel_rows) * stride).ok()?;
        // Small pages would take longer to fault in than the copy takes. It is only advice.
        #[cfg(target_os = "linux")]
        let _ = data.advise(memmap2::Advice::HugePage);
        let batch_rows = BATCH_BYTES.div_ceil(row_bytes).next_multiple_of(lanes);
        let batches = rows.chunks(batch_rows * row_bytes).zip(data.chunks_mut(batch_rows * stride));
        for (index, (batch, out)) in batches.enumerate() {
            pool.for_chunks(out, lanes * stride, |vector, out| {
                for (lane, row) in batch.chunks_exact(row_bytes).skip(vector * lanes).take(lanes).enumerate() {
                    put_in_lane(row, block_bytes, lane, lanes, out.as_chunks_mut().0);
                }
            });
            release(index * batch_rows..index * batch_rows + batch.len() / row_bytes);
        }
        Some(Self { lanes, data, stride })
    }
}

/// A block that is no whole number of quads is padded with zeros.
fn put_in_lane(row: &[u8], block_bytes: usize, lane: usize, lanes: usize, out: &mut [[u8; 4]]) {
    for (block, out) in row.chunks_exact(block_bytes).zip(out.chunks_exact_mut(block_bytes.div_ceil(4) * lanes)) {
        let (whole, rest) = block.as_chunks();
        for (quad, out) in whole.iter().zip(out.chunks_exact_mut(lanes)) {
            out[lane] = *quad;
        }
        if !rest.is_empty() {
            out[whole.len() * lanes + lane][..rest.len()].copy_from_slice(rest);
        }
    }
}
