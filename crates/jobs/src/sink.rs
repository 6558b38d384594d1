//! A file or a stream, which gets whole lines only.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use dataset::Format;
use engine::Error;
use files::{Kind, Output};

use crate::errors::{Context, Result};

/// What records are in a file of this name.
pub(crate) fn kind_of(path: &Path) -> Kind {
    if Format::of(path).is_table() { Kind::Table } else { Kind::Records }
}

enum Target {
    File(File, PathBuf),
    Stream(Box<dyn Write>),
}

pub(crate) struct Sink {
    target: Target,
    /// Bytes of whole lines in the file.
    pub length: u64,
}

impl Sink {
    /// Opens without changing anything yet. If it has lines already, that is an error where there is `advice` for it.
    pub fn open(output: &Output, advice: Option<&'static str>) -> Result<Self> {
        let path = output.path();
        let file = output.open()?;
        if let Some(advice) = advice.filter(|_| path.is_file())
            && file.metadata()?.len() > 0
        {
            return Err(Error::advising(format!("{} exists", path.display()), advice));
        }
        Ok(Self { target: Target::File(file, path.into()), length: 0 })
    }

    pub fn of_stream(stream: Box<dyn Write>) -> Self {
        Self { target: Target::Stream(stream), length: 0 }
    }

    /// The file and its path, if it can hold lines from an earlier run.
    pub fn stored(&self) -> Option<(&File, &Path)> {
        match &self.target {
            Target::File(file, path) if path.is_file() => Some((file, path)),
            _ => None,
        }
    }

    /// Drops whatever follows the whole lines that are known.
    pub fn truncate(&self) -> Result<()> {
        let Some((file, path)) = self.stored() else { return Ok(()) };
        file.set_len(self.length).context(|| format!("{} cannot be written", path.display()))
    }

    pub fn write(&mut self, line: &[u8]) -> Result<()> {
        let (file, path) = match &mut self.target {
            Target::File(file, path) => (file, path),
            Target::Stream(stream) => return Ok(stream.write_all(line).and_then(|()| stream.flush())?),
        };
        // A pipe has no end to go to.
        let _ = file.seek(SeekFrom::End(0));
        let written = file.write_all(line).context(|| format!("{} cannot be written", path.display()));
        match written {
            Ok(()) => self.length += line.len() as u64,
            // A resume copes with half a line, so a failure to remove it is no loss.
            Err(_) => _ = self.truncate(),
        }
        written
    }
}
