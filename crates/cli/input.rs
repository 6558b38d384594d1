//! Text from a file that a flag names, or from stdin for `-`.

use std::io::{self, Stdin};
use std::path::Path;

use crate::exit::Result;
use crate::observer;

/// Stdin, which is then among the run's inputs: it may be a file that an output would replace.
pub fn stdin() -> Result<Stdin> {
    observer::access().ledger.note_text(Path::new("/dev/stdin"))?;
    Ok(io::stdin())
}

pub fn read_text(path: &Path) -> Result<String> {
    if path == "-" { jobs::text_of(stdin()?, "stdin") } else { jobs::read_text(path, &observer::access()) }
}

pub fn read_prompt(path: &Path) -> Result<String> {
    Ok(jobs::without_line_end(&read_text(path)?).into())
}
