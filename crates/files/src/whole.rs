//! Writes a whole file or none.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::paths::resolved;
use crate::{Audience, Error, folder_of};

const PARTIAL_PREFIX: &str = ".runner-";
const PARTIAL_SUFFIX: &str = ".partial";

/// A file that is being written. It takes its place at [`WholeFile::finish`], and leaves nothing if it is dropped before.
pub struct WholeFile {
    path: PathBuf,
    out: BufWriter<File>,
    /// `None` for a device or a pipe, which renaming would replace.
    partial: Option<TempPath>,
}

impl WholeFile {
    /// For a file in one of runner's caches, or one that a run edits. Any other is an [`Output`](crate::Output).
    ///
    /// If there is a file at `path`, its permissions carry over. Otherwise the new one has this `audience`.
    pub fn begin(path: &Path, audience: Audience) -> Result<Self, Error> {
        let opened = match path.metadata() {
            Ok(about) if !about.is_file() => File::options().write(true).open(path).map(|file| (file, None)),
            existing => {
                let permissions = existing.ok().map(|about| about.permissions()).or(audience.permissions());
                let partial = partial_file(folder_of(&resolved(path)), permissions);
                partial.map(NamedTempFile::into_parts).map(|(file, partial)| (file, Some(partial)))
            }
        };
        let (file, partial) = opened.map_err(|cause| Error::Write { path: path.into(), cause })?;
        Ok(Self { path: path.into(), out: BufWriter::with_capacity(1 << 20, file), partial })
    }

    /// What has been written so far, to be checked. A device or a pipe cannot be read back.
    pub fn written(&mut self) -> Result<Option<&File>, Error> {
        self.out.flush().map_err(|cause| self.failure(cause))?;
        Ok(self.partial.as_ref().map(|_| self.out.get_ref()))
    }

    /// Writes `bytes`, and finishes.
    pub fn fill(mut self, bytes: &[u8]) -> Result<(), Error> {
        self.out.write_all(bytes).map_err(|cause| self.failure(cause))?;
        self.finish()
    }

    /// Puts it in its place.
    pub fn finish(mut self) -> Result<(), Error> {
        self.out.flush().map_err(|cause| self.failure(cause))?;
        let Some(partial) = self.partial.take() else { return Ok(()) };
        self.out.get_ref().sync_all().map_err(|cause| self.failure(cause))?;
        partial.persist(resolved(&self.path)).map_err(|error| self.failure(error.error))
    }

    fn failure(&self, cause: io::Error) -> Error {
        Error::Write { path: self.path.clone(), cause }
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// A file that is locked for as long as this process lives, so that others can tell it from an abandoned one.
fn partial_file(folder: &Path, permissions: Option<Permissions>) -> io::Result<NamedTempFile> {
    remove_abandoned_files(folder);
    let mut builder = tempfile::Builder::new();
    builder.prefix(PARTIAL_PREFIX).suffix(PARTIAL_SUFFIX);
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
