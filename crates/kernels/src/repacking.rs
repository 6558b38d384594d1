//! A copy of a matrix whose bytes lie as the kernels' lanes want them, made once the matrix has been used enough.
//!
//! The weights are the same, and so is every result. `blocks/repacked.rs` has the layouts.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::MmapMut;

use crate::Pool;

/// So much of a matrix is held twice at most.
const BATCH_BYTES: usize = 4 << 20;
/// A matrix may grow by its size over this. Of one that would grow more, only the first rows are copied.
const GROWTH_DIVISOR: usize = 5;

type Release = dyn Fn(Range<usize>) + Send + Sync;

/// The state of one matrix's copy.
pub struct Repacking {
    uses_left: AtomicU32,
    /// `None` inside if there was no memory for it.
    copy: OnceLock<Option<Repacked>>,
    release_original: Box<Release>,
}

/// A matrix as its file has it, and how to copy it.
pub(crate) struct Original<'a> {
    pub data: &'a [u8],
    pub row_bytes: usize,
    /// The bytes for each row of the copy.
    pub stride: usize,
    /// The rows in a vector, and the most that a kernel takes at a time.
    pub lanes: usize,
    pub panel_rows: usize,
    /// Copies one vector's rows.
    pub copy_rows: &'a (dyn Fn(&[u8], &mut [u8]) + Sync),
}

pub(crate) struct Repacked {
    lanes: usize,
    /// It has the matrix's first rows, in whole panels.
    pub rows: usize,
    pub data: MmapMut,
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

    /// Counts a use of `original`, and gives the copy if there is one by now.
    pub(crate) fn use_once(&self, pool: &Pool, original: &Original) -> Option<&Repacked> {
        let is_due =
            || self.uses_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err();
        if self.copy.get().is_none() && pool.repacks && (pool.is_eager.get() || is_due()) {
            self.copy.get_or_init(|| Repacked::new(pool, original, &self.release_original));
        }
        self.copy.get()?.as_ref().filter(|copy| copy.lanes == original.lanes)
    }
}

impl Repacked {
    fn new(pool: &Pool, original: &Original, release: &Release) -> Option<Self> {
        let &Original { data: stored, row_bytes, stride, lanes, panel_rows, copy_rows } = original;
        let affordable = (stored.len() / GROWTH_DIVISOR).checked_div(stride - row_bytes).unwrap_or(usize::MAX);
        let rows = (stored.len() / row_bytes).min(affordable) / panel_rows * panel_rows;
        let mut data = (rows > 0).then(|| MmapMut::map_anon(rows * stride))?.ok()?;
        // Small pages would take longer to fault in than the copy takes. It is only advice.
        #[cfg(target_os = "linux")]
        let _ = data.advise(memmap2::Advice::HugePage);
        let batch_rows = BATCH_BYTES.div_ceil(row_bytes).next_multiple_of(lanes);
        for (first, out) in (0..rows).step_by(batch_rows).zip(data.chunks_mut(batch_rows * stride)) {
            pool.for_chunks(out, lanes * stride, |vector, out| {
                copy_rows(&stored[(first + vector * lanes) * row_bytes..][..lanes * row_bytes], out);
            });
            release(first..first + out.len() / stride);
        }
        Some(Self { lanes, rows, data })
    }
}
