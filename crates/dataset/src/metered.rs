//! Stops reading where no row ends.

use std::cell::Cell;
use std::io::{self, Read};

use crate::entry::MAX_ROW_BYTES;

/// Fails once more than a row's limit has been read since `count` was last set to 0.
pub(crate) struct Metered<'a, R> {
    pub input: R,
    pub count: &'a Cell<usize>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.count.get() > MAX_ROW_BYTES {
            return Err(io::Error::other(format!("a row is above the limit of {MAX_ROW_BYTES} bytes")));
        }
        let length = self.input.read(buffer)?;
        self.count.update(|count| count + length);
        Ok(length)
    }
}
