//! Streams the lines of a batch file from a thread of its own, so that waiting for one never holds up the rest.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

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

/// Shard `index` of `count` takes the rows whose ordinals leave that remainder, so 0 and `count` name the same one.
#[derive(Clone, Copy)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl std::str::FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? }));
        numbers
            .filter(|shard| shard.count > 0 && shard.index <= shard.count)
            .ok_or("not I/N with I at most N, such as 2/8")
    }
}

pub fn is_plain_text(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("txt"))
}

fn is_file(path: &Path) -> bool {
    path != "-" && path.is_file()
}

/// Calls `take` with each line of the shard, while it returns true.
fn read_lines(path: &Path, shard: Shard, mut take: impl FnMut(Line) -> bool) -> Result<()> {
    let (mut reader, mut ordinal) = (BufReader::new(text::decoded(files::open(path)?)), 0);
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
        if ordinal % shard.count == shard.index % shard.count && !take(Line { number, ordinal, text }) {
            break;
        }
    }
    Ok(())
}

/// The number of rows, if the input can be read twice.
pub fn count_rows(path: &Path, shard: Shard) -> Result<Option<u64>> {
    let mut count = 0;
    let counted = |_| {
        count += 1;
        true
    };
    is_file(path).then(|| read_lines(path, shard, counted)).transpose().map(|done| done.map(|()| count))
}

pub struct Input {
    lines: Receiver<Result<Line>>,
    /// A file's next line is never far off, so it is worth waiting for.
    is_file: bool,
    pub ended: bool,
}

impl Input {
    pub fn open(path: &Path, shard: Shard) -> Self {
        let ((sender, lines), owned) = (mpsc::sync_channel(4), path.to_owned());
        std::thread::spawn(move || {
            read_lines(&owned, shard, |line| sender.send(Ok(line)).is_ok())
                .map_err(|error| sender.send(Err(error)).is_ok())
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
