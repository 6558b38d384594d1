//! Reading people's text.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail};
use files::Ledger;

const MAX_TEXT_BYTES: usize = 16 << 20;

/// All that this run reads and writes.
pub static LEDGER: LazyLock<Ledger> = LazyLock::new(Ledger::default);

/// Opens a file, or stdin for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    note(path)?;
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("{} cannot be opened", path.display()))?))
}

/// Notes that the run reads text from `path`.
pub fn note(path: &Path) -> Result<()> {
    Ok(LEDGER.note_text(if path == "-" { Path::new("/dev/stdin") } else { path })?)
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

/// The `length` bytes of `file` from `offset` on.
pub fn read_at(mut file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
