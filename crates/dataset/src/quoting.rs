//! Notices the quotes that the `csv` crate passes over, and with which it would silently join rows or drop characters.

use std::collections::VecDeque;
use std::io::{self, Read};

use crate::entry::MAX_ROW_BYTES;

/// Keeps what is read through it, until a row's bytes are taken.
pub(crate) struct Recorder<R> {
    input: R,
    kept: VecDeque<u8>,
    taken: u64,
}

impl<R> Recorder<R> {
    pub fn new(input: R) -> Self {
        Self { input, kept: VecDeque::new(), taken: 0 }
    }

    /// The bytes that have not been taken, up to the position `end`.
    pub fn take_until(&mut self, end: u64) -> Vec<u8> {
        let count = end - std::mem::replace(&mut self.taken, end);
        self.kept.drain(..count as usize).collect()
    }
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.kept.len() > MAX_ROW_BYTES {
            let problem = format!("a row is above the limit of {MAX_ROW_BYTES} bytes; a quote may never be closed");
            return Err(io::Error::other(problem));
        }
        let length = self.input.read(buffer)?;
        self.kept.extend(&buffer[..length]);
        Ok(length)
    }
}

/// Whether each cell of a row that begins with a quote ends with one, and doubles those between. With `is_padded`,
/// spaces may follow a cell, and a quote that follows spaces is a mistake.
pub(crate) fn is_well_quoted(row: &[u8], delimiter: u8, is_padded: bool) -> bool {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Start,
        Padding,
        Plain,
        Quoted,
        Closed,
    }
    let mut state = State::Start;
    for &byte in row {
        state = match (state, byte) {
            (State::Quoted, b'"') => State::Closed,
            (State::Quoted, _) | (State::Start | State::Closed, b'"') => State::Quoted,
            (_, b'\r' | b'\n') => State::Start,
            _ if byte == delimiter => State::Start,
            (State::Closed, b' ' | b'\t') if is_padded => State::Closed,
            (State::Start | State::Padding, b' ') if is_padded => State::Padding,
            (State::Closed, _) | (State::Padding, b'"') => return false,
            _ => State::Plain,
        };
    }
    state != State::Quoted
}

#[cfg(test)]
mod tests {
    use super::is_well_quoted;

    #[test]
    fn only_quotes_that_would_be_misread_count() {
        for row in ["a,b", "\"a,\"\"b\"\"\n\",c\r\n", "a 5\" disk,\"\"", "a, \"b\""] {
            assert!(is_well_quoted(row.as_bytes(), b',', false), "{row}");
        }
        for row in ["\"a", "\"Hello\" she said,b", "a,\"b\nc,d \"e\" f"] {
            assert!(!is_well_quoted(row.as_bytes(), b',', false), "{row}");
        }
        assert!(is_well_quoted(b"\"a\" , b ", b',', true));
        assert!(!is_well_quoted(b"a, \"b\"", b',', true));
    }
}
