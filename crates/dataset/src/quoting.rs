//! Notices the quotes that the `csv` crate passes over, and with which it would silently join rows or drop characters.

use std::collections::VecDeque;
use std::io::{self, Read};

use csv::ByteRecord;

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

/// Whether writing `cells` gives the `row` that they were read from, with quotes where it has them. With `is_padded`,
/// spaces may follow a cell, and a quote that follows spaces is a mistake.
pub(crate) fn is_well_quoted(row: &[u8], cells: &ByteRecord, is_padded: bool) -> bool {
    let mut rest = &row[row.iter().take_while(|byte| b"\r\n".contains(byte)).count()..];
    for cell in cells {
        let mut length = cell.len();
        if let Some(after_quote) = rest.strip_prefix(b"\"") {
            let doubled = cell.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
            let Some(found) = after_quote.get(..=doubled.len()) else { return false };
            let inside = if is_padded { found.trim_ascii_end() } else { found }.strip_suffix(b"\"");
            if inside.is_none_or(|inside| inside.trim_ascii_end() != doubled.trim_ascii_end()) {
                return false;
            }
            length = doubled.len() + 2;
        } else if is_padded && cell.trim_ascii_start().starts_with(b"\"") {
            return false;
        }
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    true
}

#[cfg(test)]
mod tests {
    fn is_well_quoted(row: &str, is_padded: bool) -> bool {
        let cells = crate::header::reader(row.as_bytes(), b',').into_byte_records().next().unwrap().unwrap();
        super::is_well_quoted(row.as_bytes(), &cells, is_padded)
    }

    #[test]
    fn only_quotes_that_would_be_misread_count() {
        for row in ["a,b", "\n\"a,\"\"b\"\"\n\",c\r\n", "a 5\" disk,\"\"", "a, \"b\"", "\"a \",,\"\"\"\""] {
            assert!(is_well_quoted(row, false), "{row}");
        }
        for row in ["\"a", "\"a\n", "\"Hello\" she said,b", "a,\"b\nc,d \"e\" f", "\"a\" ,b", "\"a\"b\",c", "\"a\"\""] {
            assert!(!is_well_quoted(row, false), "{row}");
        }
        assert!(is_well_quoted("\"a\" , b ", true) && is_well_quoted("\"a \"  ,\"b\"", true));
        assert!(!is_well_quoted("a, \"b\"", true) && !is_well_quoted("\"a\" b ,c", true));
    }
}
