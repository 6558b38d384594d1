//! Streams the lines of a batch file from a thread of its own, so that waiting for one never holds up the rest.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use crate::args::Shard;
use crate::exit::Exit;
use crate::files::{self, MAX_TEXT_BYTES};
use crate::signals;

/// A line that is not blank.
pub struct Line {
    /// In the file, and among the lines that are not blank; both from 1.
    pub number: usize,
    pub ordinal: usize,
    pub text: Result<String>,
}

pub fn is_plain_text(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("txt"))
}

fn is_file(path: &Path) -> bool {
    path != "-" && path.is_file()
}

/// Calls `take` with each line of the shard, while it returns true.
fn read_lines(path: &Path, shard: Shard, mut take: impl FnMut(Line) -> bool) -> Result<()> {
    let mut reader = BufReader::new(text::decoded(files::open(path)?));
    let mut ordinal = 0;
    let failure = || format!("{} cannot be read", path.display());
    for number in 1.. {
        let mut bytes = Vec::new();
        if reader.by_ref().take(MAX_TEXT_BYTES as u64 + 1).read_until(b'\n', &mut bytes).with_context(failure)? == 0 {
            break;
        }
        if bytes.len() > MAX_TEXT_BYTES && !bytes.ends_with(b"\n") {
            reader.skip_until(b'\n').with_context(failure)?;
        }
        if bytes.trim_ascii().is_empty() {
            continue;
        }
        ordinal += 1;
        let line = bytes.strip_suffix(b"\n").unwrap_or(&bytes);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if ordinal == 1 && !is_plain_text(path) && (line.trim_ascii().starts_with(b"[") || line.trim_ascii() == b"{") {
            bail!("the input is a JSON array or indented JSON; put one object on each line, as `jq -c '.[]'` does");
        }
        let text = match str::from_utf8(line) {
            _ if bytes.len() > MAX_TEXT_BYTES => Err(anyhow!("it is above the limit of {MAX_TEXT_BYTES} bytes")),
            Err(error) => Err(anyhow!("not valid UTF-8 at byte {} of the line", error.valid_up_to() + 1)),
            Ok(text) if text.trim().contains(['\0', '\r']) => {
                Err(anyhow!("it has a NUL or a lone carriage return; save the file as UTF-8 with LF or CRLF line ends"))
            }
            Ok(text) => Ok(text.into()),
        };
        if shard.takes(ordinal) && !take(Line { number, ordinal, text }) {
            break;
        }
    }
    Ok(())
}

/// The number of rows, if the input can be read twice.
pub fn count_rows(path: &Path, shard: Shard) -> Result<Option<u64>> {
    if !is_file(path) {
        return Ok(None);
    }
    let mut count = 0;
    read_lines(path, shard, |_| {
        count += 1;
        true
    })?;
    Ok(Some(count))
}

pub struct Input {
    lines: Receiver<Result<Line>>,
    /// A file's next line is never far off, so it is worth waiting for.
    pub is_file: bool,
    pub ended: bool,
}

impl Input {
    pub fn open(path: &Path, shard: Shard) -> Self {
        let (sender, lines) = mpsc::sync_channel(4);
        let owned = path.to_owned();
        std::thread::spawn(move || {
            if let Err(error) = read_lines(&owned, shard, |line| sender.send(Ok(line)).is_ok()) {
                // If nobody listens, the batch has ended for another reason.
                let _ = sender.send(Err(error));
            }
        });
        Self { lines, is_file: is_file(path), ended: false }
    }

    /// The next line. Unless `wait`, a pipe that has none ready gives `None`.
    pub fn next(&mut self, wait: bool) -> Result<Option<Line>> {
        let wait = wait || self.is_file;
        while !self.ended {
            match self.lines.recv_timeout(Duration::from_millis(if wait { 50 } else { 0 })) {
                Ok(line) => return line.map(Some),
                Err(RecvTimeoutError::Disconnected) => self.ended = true,
                Err(RecvTimeoutError::Timeout) if signals::is_interrupted() => return Err(Exit::Interrupted.into()),
                Err(RecvTimeoutError::Timeout) if !wait => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        Ok(None)
    }
}
