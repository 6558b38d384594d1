//! runner's own part of the cache.

use std::fs::File;
use std::path::{Path, PathBuf};

use progress::Observer;

use crate::environment::home;

/// Where converted models are kept.
pub fn own_cache() -> PathBuf {
    home().join("runner")
}

/// Makes `folder`, and waits until no other run is working in it. A cache that cannot be written needs no lock.
pub fn lock(folder: &Path, observer: &dyn Observer) -> Option<File> {
    let file = std::fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock"))).ok()?;
    if file.try_lock().is_err() {
        observer.note("waiting for another run that is fetching or converting the same model");
        file.lock().ok()?;
    }
    Some(file)
}
