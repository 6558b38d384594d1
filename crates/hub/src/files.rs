//! Writes a whole file or none.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::Error;

const PARTIAL_PREFIX: &str = ".runner-";
const PARTIAL_SUFFIX: &str = ".partial";

/// The folder that `path` is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}

/// Replaces `path` by what `write` writes, or leaves it as it was.
pub fn write_atomically<E: From<Error>>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    write_checked(path, write, |_| Ok(()))
}

/// The same, but the new file must also pass `check`.
pub fn write_checked<E: From<Error>>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    check: impl FnOnce(&File) -> Result<(), E>,
) -> Result<(), E> {
    let failure = |cause| Error::Write { path: path.into(), cause };
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|about| !about.is_file()) {
        // Renaming would replace the device or the pipe itself.
        return write(&mut File::options().write(true).open(path).map_err(failure)?);
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let permissions = existing.map(|about| about.permissions());
    remove_abandoned_files(folder_of(&target));
    let file = partial_file(folder_of(&target), permissions).map_err(failure)?;
    let mut out = BufWriter::with_capacity(1 << 20, file.as_file());
    write(&mut out)?;
    out.into_inner().map_err(io::IntoInnerError::into_error).and_then(File::sync_all).map_err(failure)?;
    check(file.as_file())?;
    file.persist(&target).map_err(|error| failure(error.error))?;
    Ok(())
}

/// A file that is locked for as long as this process lives, so that others can tell it from an abandoned one.
fn partial_file(folder: &Path, permissions: Option<Permissions>) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PARTIAL_PREFIX).suffix(PARTIAL_SUFFIX);
    // A temporary file would be its owner's alone.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    if let Some(permissions) = permissions {
        builder.permissions(permissions);
    }
    loop {
        let file = builder.tempfile_in(folder)?;
        // Where files cannot be locked, nobody removes them either.
        let _ = file.as_file().lock();
        // Another run may have removed it before it was locked.
        if file.path().exists() {
            return Ok(file);
        }
    }
}

/// Removes what runs that were killed while writing have left in `folder`.
fn remove_abandoned_files(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(PARTIAL_PREFIX)
            && name.ends_with(PARTIAL_SUFFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            // Failing to tidy up is no reason not to write.
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
