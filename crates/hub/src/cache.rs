//! Where the cache is, by the Python client's rules, and runner's own part of it.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::Observer;

/// An environment variable, unless it is empty.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn home() -> PathBuf {
    let user_cache = || std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache");
    let default = || variable("XDG_CACHE_HOME").map_or_else(user_cache, PathBuf::from).join("huggingface");
    variable("HF_HOME").map_or_else(default, PathBuf::from)
}

/// Where downloads are kept.
pub(crate) fn downloads() -> PathBuf {
    variable("HF_HUB_CACHE").or(variable("HUGGINGFACE_HUB_CACHE")).map_or_else(|| home().join("hub"), PathBuf::from)
}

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
