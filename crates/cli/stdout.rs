//! Everything that goes to stdout.

use std::io::{self, Write};

use anyhow::{Context, Result};

use crate::exit::Exit;
use crate::signals;

/// Writes to stdout at once.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let _signals = signals::allow();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Exit::ClosedPipe.into()),
        written => written.context("stdout cannot be written"),
    }
}

pub fn print_line(text: impl std::fmt::Display) -> Result<()> {
    print(format!("{text}\n"))
}

/// For a command whose exit code is a verdict, which a reader that has seen enough must not turn into success.
pub fn report(text: impl std::fmt::Display) -> Result<()> {
    match print_line(text) {
        Err(error) if matches!(error.downcast_ref(), Some(Exit::ClosedPipe)) => Ok(()),
        result => result,
    }
}
