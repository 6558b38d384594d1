//! Files mapped into memory.

use std::fs::File;
use std::ops::Range;

use memmap2::Mmap;

/// Maps a whole file for reading.
#[allow(unsafe_code)]
pub fn map_file(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the mapping is read-only and this program replaces files by renaming, never in place. Another
    // program that rewrites a model while it runs is outside what any mmap reader can defend against.
    unsafe { Mmap::map(file) }
}

#[allow(unsafe_code)]
#[cfg_attr(not(unix), allow(unused_variables))]
pub(crate) fn release(map: &Mmap, range: Range<usize>) {
    #[cfg(unix)]
    // SAFETY: the mapping is a read-only view of a file, so dropped pages come back with the same bytes.
    // It is only advice: a refusal costs memory and nothing else.
    let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
}
