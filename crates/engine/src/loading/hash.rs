//! The hashes by which records say which weights made them.

use gguf::{Gguf, Metadata, Writer};
use graph::{Isa, Pool};
use text::keys;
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
    // These show in a record's tokens and message, and our older conversions lack them. Other programs' files never did.
    let is_own_file = metadata.iter().any(|(key, _)| key == keys::END_TOKENS);
    let newer = [keys::NORMALIZED, keys::RESPONSE_TEMPLATE, keys::STEPS, keys::TOOL_TEMPLATE, keys::TEMPLATE_NAMES];
    let left_out = if is_own_file { &newer[..] } else { &newer[..3] };
    for (key, value) in metadata.iter() {
        if !key.starts_with("general.") && !key.starts_with("split.") && !left_out.contains(&key) {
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
