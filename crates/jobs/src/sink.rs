//! A file or a stream, which gets whole lines only.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use dataset::{Format, Preamble, View};
use engine::{Access, Error, Task};
use files::{Kind, Output};

use crate::errors::{Context, Result};

/// What records are in a file of this name.
pub(crate) fn kind_of(path: &Path) -> Kind {
    match Format::of(path) {
        Format::Parquet => Kind::Parquet,
        Format::Xlsx => Kind::Workbook,
        format if format.is_table() => Kind::Table,
        _ => Kind::Records,
    }
}

pub(crate) fn has_contents(path: &Path) -> bool {
    path.metadata().is_ok_and(|about| about.is_file() && about.len() > 0)
}

enum Target {
    File(File, PathBuf),
    Stream(Box<dyn Write>),
    /// A typed table is written at the end. Until then its lines wait in a file without a name.
    Waiting(BufWriter<File>, Output),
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
        let target = if Format::of(path).is_typed() {
            let lines = tempfile::tempfile_in(files::folder_of(path))
                .context(|| format!("{} cannot be written", path.display()))?;
            Target::Waiting(BufWriter::new(lines), output.clone())
        } else {
            Target::File(output.open()?, path.into())
        };
        match advice.filter(|_| has_contents(path)) {
            Some(advice) => Err(Error::advising(format!("{} exists", path.display()), advice)),
            None => Ok(Self { target, length: 0 }),
        }
    }

    /// Says that all lines have come, which `view` has made from an `input`.
    pub fn finish(&mut self, view: &View, input: &Preamble, access: &Access) -> Result<()> {
        let Target::Waiting(lines, output) = &mut self.target else { return Ok(()) };
        let _writing = access.observer.begin(Task::Write);
        let mut file = output.begin()?;
        let written = lines
            .flush()
            .map_err(Error::from)
            .and_then(|()| view.write_typed(lines.get_ref(), &input.times, &mut file));
        written.context(|| format!("{} cannot be written", output.path().display()))?;
        Ok(file.finish()?)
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
            Target::Waiting(lines, output) => {
                return lines.write_all(line).context(|| format!("{} cannot be written", output.path().display()));
            }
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
