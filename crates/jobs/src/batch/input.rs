//! Streams the rows of a batch from a thread of its own, so that waiting for one never holds up the rest.

use std::io::Read;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use dataset::Entry;
use engine::{Error, Progress};

use super::options::Shard;
use crate::data_file::DataFile;
use crate::errors::Result;

/// Short texts are taken many at a time, and a pipe that seems empty would leave a pass half full.
const ROWS_AHEAD: usize = 64;

pub(super) struct Input<'a> {
    entries: Receiver<Result<Entry>>,
    pub progress: &'a dyn Progress,
    /// A file's next row is never far off, so it is worth waiting for.
    pub is_file: bool,
    pub ended: bool,
}

impl<'a> Input<'a> {
    /// The rows of `stream` if there is one, and else those of `file`.
    pub fn open(
        file: DataFile,
        stream: Option<Box<dyn Read + Send>>,
        shard: Shard,
        progress: &'a dyn Progress,
    ) -> Self {
        let (sender, entries) = mpsc::sync_channel(ROWS_AHEAD);
        let is_file = stream.is_none() && file.is_file();
        std::thread::spawn(move || {
            let take = |entry: Entry| !shard.takes(entry.ordinal) || sender.send(Ok(entry)).is_ok();
            if let Err(error) = stream.map_or_else(|| file.read(take), |stream| file.read_from(stream, take)) {
                // If nobody listens, the batch has ended for another reason.
                let _ = sender.send(Err(error));
            }
        });
        Self { entries, progress, is_file, ended: false }
    }

    /// The next row. Unless `wait`, a pipe that has none ready gives `None`.
    pub fn next(&mut self, wait: bool) -> Result<Option<Entry>> {
        let wait = wait || self.is_file;
        while !self.ended {
            match self.entries.recv_timeout(Duration::from_millis(if wait { 50 } else { 0 })) {
                Ok(entry) => return entry.map(Some),
                Err(RecvTimeoutError::Disconnected) => self.ended = true,
                Err(RecvTimeoutError::Timeout) if !wait => break,
                Err(RecvTimeoutError::Timeout) => self.check_goes_on()?,
            }
        }
        Ok(None)
    }

    pub fn check_goes_on(&self) -> Result<()> {
        if self.progress.is_cancelled() { Err(Error::Interrupted) } else { Ok(()) }
    }
}
