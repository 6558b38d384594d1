//! A file or stdout, which gets whole lines only.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use dataset::Format;
use files::{Kind, Output};

use crate::stdout;

/// What records are in a file of this name.
pub fn kind_of(path: &Path) -> Kind {
    if Format::of(path).is_table() { Kind::Table } else { Kind::Records }
}

pub struct Sink {
    /// `None` is stdout.
    file: Option<(File, PathBuf)>,
    /// Bytes of whole lines in the file.
    pub length: u64,
}

impl Sink {
    /// Opens without changing anything yet. If it has lines already, `refusal` says why that is an error.
    pub fn open(output: Option<&Output>, refusal: Option<&str>) -> Result<Self> {
        let Some(output) = output else { return Ok(Self { file: None, length: 0 }) };
        let path = output.path();
        let file = output.open()?;
        if let Some(advice) = refusal.filter(|_| path.is_file())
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
        let Some((file, path)) = &mut self.file else { return stdout::print(line) };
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
