//! What a run reads and what it writes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::paths::are_one_file;
use crate::{Audience, Error, Kind, WholeFile, folder_of};

/// The files that a run reads, and those that it writes. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    entries: Arc<Mutex<Entries>>,
}

#[derive(Debug, Default)]
struct Entries {
    inputs: BTreeSet<PathBuf>,
    /// The inputs that hold people's text, which outputs may quote.
    texts: BTreeSet<PathBuf>,
    outputs: Vec<(PathBuf, Kind)>,
}

/// A file that a run may write.
#[derive(Clone, Debug)]
pub struct Output {
    path: PathBuf,
    kind: Kind,
    ledger: Ledger,
}

impl Ledger {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that the run reads `path`. If that has been claimed, it is an error, and the output can no longer begin.
    pub fn note_input(&self, path: &Path) -> Result<(), Error> {
        let mut entries = self.entries();
        entries.inputs.insert(path.into());
        match entries.outputs.iter().find(|(output, _)| are_one_file(output, path)) {
            Some((output, _)) => Err(Error::Input(output.clone())),
            None => Ok(()),
        }
    }

    /// The same for prompts or rows. An output that may quote them is no more widely readable than they are.
    pub fn note_text(&self, path: &Path) -> Result<(), Error> {
        self.note_input(path)?;
        self.entries().texts.insert(path.into());
        Ok(())
    }

    /// The inputs that have been noted so far.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.entries().inputs.iter().cloned().collect()
    }

    /// Reserves `path` for an output, and changes nothing there yet.
    pub fn claim(&self, path: &Path, kind: Kind) -> Result<Output, Error> {
        kind.check_name(path)?;
        self.reserve(path, kind)
    }

    /// The same for an output that goes on from an earlier run's, which keeps whatever name it has.
    pub fn claim_to_continue(&self, path: &Path, kind: Kind) -> Result<Output, Error> {
        let has_begun = path.metadata().is_ok_and(|about| about.len() > 0);
        if has_begun { self.reserve(path, kind) } else { self.claim(path, kind) }
    }

    fn reserve(&self, path: &Path, kind: Kind) -> Result<Output, Error> {
        let output = Output { path: path.into(), kind, ledger: self.clone() };
        let is_rival = |(other, its_kind): &(PathBuf, Kind)| {
            are_one_file(other, path) && !(kind.is_saved_work() && *its_kind == kind)
        };
        if self.entries().outputs.iter().any(is_rival) {
            return Err(Error::Twice(path.into()));
        }
        output.check_place()?;
        self.entries().outputs.push((path.into(), kind));
        Ok(output)
    }
}

impl Output {
    /// Where it goes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Begins a file that takes its place once it is whole.
    pub fn begin(&self) -> Result<WholeFile, Error> {
        // Since it was claimed, the run may have read it, or something else may have been put there.
        self.check_place()?;
        WholeFile::begin(&self.path, self.audience())
    }

    /// Opens it to be written bit by bit, with what it holds so far. A plain file is locked against other runs.
    pub fn open(&self) -> Result<File, Error> {
        self.check_place()?;
        let is_plain = self.path.is_file() || !self.path.exists();
        // Not for appending, because Windows cannot shorten a file that is open for that.
        let opened = self.audience().options().read(is_plain).write(true).create(true).open(&self.path);
        let file = opened.map_err(|cause| self.failure(cause))?;
        if is_plain && matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Err(self.failure(io::Error::other("another run is writing it")));
        }
        Ok(file)
    }

    fn audience(&self) -> Audience {
        match self.kind {
            kind if kind.is_saved_work() => Audience::OWNER,
            kind if kind.quotes_texts() => {
                Audience::of(self.ledger.entries().texts.iter().map(PathBuf::as_path), &self.path)
            }
            _ => Audience::ANYONE,
        }
    }

    fn check_place(&self) -> Result<(), Error> {
        if self.ledger.entries().inputs.iter().any(|input| are_one_file(input, &self.path)) {
            return Err(Error::Input(self.path.clone()));
        }
        let folder = folder_of(&self.path);
        let problem = match self.path.metadata() {
            Ok(about) if about.is_dir() => "it is a folder".into(),
            // Renaming would replace it all the same.
            Ok(about) if about.permissions().readonly() => "it is read-only".into(),
            Ok(about) if about.is_file() => return self.kind.check_contents(&self.path),
            Err(_) if !folder.is_dir() => format!("there is no folder {}", folder.display()),
            _ => return Ok(()),
        };
        Err(self.failure(io::Error::other(problem)))
    }

    fn failure(&self, cause: io::Error) -> Error {
        Error::Write { path: self.path.clone(), cause }
    }
}
