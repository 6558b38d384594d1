//! Reading people's text, and writing without losing any.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use same_file::Handle;

use crate::exit::Exit;
use crate::signals;

pub const MAX_TEXT_BYTES: usize = 16 << 20;

/// Opens a file, or stdin for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("{} cannot be opened", path.display()))?))
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let name = if path == "-" { "stdin".into() } else { path.display().to_string() };
    text::decoded(open(path)?)
        .take(MAX_TEXT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("{name} cannot be read"))?;
    if bytes.len() > MAX_TEXT_BYTES {
        bail!("{name} is above the limit of {MAX_TEXT_BYTES} bytes for a text");
    }
    let locate = |at: usize, bytes: &[u8]| {
        format!("line {}, byte {at}", bytes[..at].iter().filter(|&&byte| byte == b'\n').count() + 1)
    };
    match bytes.iter().position(|&byte| byte == 0) {
        Some(at) => bail!("{name} has a NUL at {}, so it is not text; save it as UTF-8", locate(at, &bytes)),
        None => String::from_utf8(bytes).map_err(|error| {
            anyhow!(
                "{name} is not valid UTF-8 at {}; save it as UTF-8",
                locate(error.utf8_error().valid_up_to(), error.as_bytes())
            )
        }),
    }
}

/// A prompt file's text, less one final line end.
pub fn read_prompt(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).into())
}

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

/// Refuses to write results over one of `inputs`, or over any model or adapter.
pub fn protect(output: &Path, inputs: &[&Path]) -> Result<()> {
    let mut magic = [0; 4];
    let is_gguf = output.is_file()
        && File::open(output).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"GGUF";
    let is_output = |&input: &&Path| match identity(output) {
        Some(output) if input == "-" => Handle::stdin().is_ok_and(|stdin| stdin == output),
        _ => is_same_file(input, output),
    };
    if is_gguf || inputs.iter().any(is_output) {
        bail!("{} is a model or one of the inputs; write to another file", output.display());
    }
    Ok(())
}

/// `None` for anything but a plain file. Opening a pipe would wait for its other end.
fn identity(path: &Path) -> Option<Handle> {
    if path.is_file() { Handle::from_path(path).ok() } else { None }
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// The `length` bytes of `file` from `offset` on.
pub fn read_at(mut file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Replaces `path` by what `write` writes, or leaves it as it was, even on a signal.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let _signals = signals::defer();
    hub::write_atomically(path, |out| write(out).with_context(|| format!("{} cannot be written", path.display())))
}
