//! Everything that goes to stdout.

use std::io::{self, ErrorKind, Write};

use crate::exit::Result;
use crate::signals;

/// Writes at once. A signal ends the process meanwhile, since a full pipe may block it.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut stdout = io::stdout().lock();
        let _signals = signals::allow();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(io::Error::other(format!("stdout cannot be written: {error}")))
            }
            written => written.map(|()| bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    Ok(Stdout.write_all(text.as_ref())?)
}

pub fn print_line(text: impl std::fmt::Display) -> Result<()> {
    print(format!("{text}\n"))
}

/// For a command whose exit code is a verdict, which a reader that has seen enough must not turn into success.
pub fn report(text: impl std::fmt::Display) -> Result<()> {
    match Stdout.write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
