//! A file or stdout, which gets whole lines only.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::files;

pub struct Sink {
    /// `None` is stdout.
    file: Option<(File, PathBuf)>,
    /// Bytes of whole lines in the file.
    pub length: u64,
}

impl Sink {
    /// Opens without changing anything yet. If it has lines already, `refusal` says why that is an error.
    pub fn open(path: Option<&Path>, refusal: Option<&str>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != "-") else { return Ok(Self { file: None, length: 0 }) };
        let is_plain = path.is_file() || !path.exists();
        // Not for appending, because Windows cannot shorten a file that is open for that.
        let file = File::options()
            .read(is_plain)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .with_context(|| format!("{} cannot be written", path.display()))?;
        if is_plain && matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            bail!("another run is writing {}", path.display());
        }
        if let Some(advice) = refusal.filter(|_| is_plain)
            && file.metadata()?.len() > 0
        {
            bail!("{} exists; {advice}", path.display());
        }
        Ok(Self { file: Some((file, path.to_owned())), length: 0 })
    }

    /// The file and its path, if it can hold lines from an earlier run.
    pub fn stored(&self) -> Option<&(File, PathBuf)> {
        self.file.as_ref().filter(|(_, path)| path.is_file())
    }

    /// Drops whatever follows the whole lines that are known.
    pub fn truncate(&self) -> Result<()> {
        let Some((file, path)) = self.stored() else { return Ok(()) };
        file.set_len(self.length).with_context(|| format!("{} cannot be written", path.display()))
    }

    pub fn write(&mut self, line: &[u8]) -> Result<()> {
        let Some((file, path)) = &mut self.file else { return files::print(line) };
        // A pipe has no end to go to.
        let _ = file.seek(SeekFrom::End(0));
        let written = file.write_all(line).with_context(|| format!("{} cannot be written", path.display()));
        match written {
            Ok(()) => self.length += line.len() as u64,
            // A resume copes with half a line, so a failure to remove it is no loss.
            Err(_) => _ = self.truncate(),
        }
        written
    }
}
