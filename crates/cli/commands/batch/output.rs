//! Where records go.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine::Record;

use crate::files;

pub struct Output {
    /// `None` is stdout.
    file: Option<(File, PathBuf)>,
    /// Bytes of whole records in the file.
    length: u64,
    pub written: usize,
    pub failed: usize,
}

impl Output {
    /// Opens without changing anything yet. Records that are there already need `keep_or_replace`.
    pub fn open(path: Option<&Path>, keep_or_replace: bool) -> Result<Self> {
        let open = |path: &Path| {
            let is_plain = path.is_file() || !path.exists();
            let file = File::options()
                .read(is_plain)
                .append(true)
                .create(true)
                .open(path)
                .with_context(|| format!("{} cannot be written", path.display()))?;
            if is_plain && matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
                bail!("another run is writing {}", path.display());
            }
            if is_plain && file.metadata()?.len() > 0 && !keep_or_replace {
                bail!("{} exists; give --resume to go on with it, or --overwrite to replace it", path.display());
            }
            Ok((file, path.to_owned()))
        };
        Ok(Self { file: path.filter(|path| *path != "-").map(open).transpose()?, length: 0, written: 0, failed: 0 })
    }

    /// Drops whatever follows the whole records that are known.
    pub fn truncate(&self) -> Result<()> {
        match &self.file {
            Some((file, path)) if path.is_file() => {
                file.set_len(self.length).with_context(|| format!("{} cannot be written", path.display()))
            }
            _ => Ok(()),
        }
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        let line = record.to_line();
        match &mut self.file {
            None => files::print(&line)?,
            Some((file, path)) => {
                if let Err(error) = file.write_all(line.as_bytes()) {
                    let message =
                        format!("{} cannot be written; when there is room, go on with --resume", path.display());
                    // A resume copes with half a line, so a failure to remove it is no loss.
                    let _ = self.truncate();
                    return Err(error).context(message);
                }
            }
        }
        self.count(line.len(), record.error.is_some());
        Ok(())
    }

    /// Notes that a record of this size is in the file.
    pub fn count(&mut self, bytes: usize, failed: bool) {
        self.length += bytes as u64;
        self.written += 1;
        self.failed += usize::from(failed);
    }

    /// The file to read earlier records from, if there can be any, and its path.
    pub fn stored(&self) -> Result<Option<(File, PathBuf)>> {
        match &self.file {
            Some((file, path)) if path.is_file() => Ok(Some((file.try_clone()?, path.clone()))),
            _ => Ok(None),
        }
    }
}
