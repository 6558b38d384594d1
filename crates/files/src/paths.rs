//! Where paths lead.

use std::path::{Path, PathBuf};

/// The folder that `path` is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}

/// `path` from the root and without links, even if the file does not exist yet.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let in_its_folder = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_its_folder).unwrap_or_else(|| path.into())
}

/// Whether both lead to one plain file, or would once it is made. A device or a pipe holds nothing to lose.
pub(crate) fn are_one_file(a: &Path, b: &Path) -> bool {
    if !a.exists() && !b.exists() {
        return resolved(a) == resolved(b);
    }
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}
