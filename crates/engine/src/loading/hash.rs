//! The hashes by which records say which weights made them.

use gguf::{Gguf, Metadata, Writer};
use graph::{Isa, Pool};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Error;

/// A hash of every tensor of `file`, and of the `metadata` that is not a mere label.
/// Stored outputs hold it, so it must not change.
pub(crate) fn hash(file: &Gguf, metadata: &Metadata, threads: usize) -> Result<String, Error> {
    let mut tensors: Vec<_> = file.tensors().iter().map(|tensor| (tensor, 0)).collect();
    tensors.sort_by_key(|(tensor, _)| &tensor.name);
    let pool = Pool::new(threads, Isa::best())?;
    pool.for_each(&mut tensors, usize::MAX, |_, (tensor, hash)| *hash = xxh3_64(tensor.data()));

    let mut settings = Metadata::default();
    for (key, value) in metadata.iter() {
        // That key changes only how a prompt is cut, which a record shows, and older conversions lack it.
        if !key.starts_with("general.") && !key.starts_with("split.") && key != text::keys::NORMALIZED {
            settings.set(key, value.clone());
        }
    }
    let mut summary = Writer::new(Vec::new(), &settings, &[])?.finish()?;
    for (tensor, hash) in tensors {
        summary.extend(tensor.name.bytes());
        summary.extend(hash.to_le_bytes());
    }
    Ok(format!("{:016x}", xxh3_64(&summary)))
}
