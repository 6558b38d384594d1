//! Streams the rows of a batch from a thread of its own, so that waiting for one never holds up the rest.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use dataset::Entry;

use crate::args::Shard;
use crate::data_file::DataFile;
use crate::exit::Exit;
use crate::signals;

pub struct Input {
    entries: Receiver<Result<Entry>>,
    /// A file's next row is never far off, so it is worth waiting for.
    pub is_file: bool,
    pub ended: bool,
}

impl Input {
    pub fn open(file: DataFile, shard: Shard) -> Self {
        let (sender, entries) = mpsc::sync_channel(4);
        let is_file = file.is_file();
        std::thread::spawn(move || {
            if let Err(error) = file.read(|entry| !shard.takes(entry.ordinal) || sender.send(Ok(entry)).is_ok()) {
                // If nobody listens, the batch has ended for another reason.
                let _ = sender.send(Err(error));
            }
        });
        Self { entries, is_file, ended: false }
    }

    /// The next row. Unless `wait`, a pipe that has none ready gives `None`.
    pub fn next(&mut self, wait: bool) -> Result<Option<Entry>> {
        let wait = wait || self.is_file;
        while !self.ended {
            match self.entries.recv_timeout(Duration::from_millis(if wait { 50 } else { 0 })) {
                Ok(entry) => return entry.map(Some),
                Err(RecvTimeoutError::Disconnected) => self.ended = true,
                Err(RecvTimeoutError::Timeout) if signals::is_interrupted() => return Err(Exit::Interrupted.into()),
                Err(RecvTimeoutError::Timeout) if !wait => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        Ok(None)
    }
}
