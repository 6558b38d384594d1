//! Reading people's text.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use engine::{Access, Setting};
use serde_json::Value;

use crate::errors::{Context, Result};

const MAX_TEXT_BYTES: usize = 16 << 20;

/// Opens a file of text, which is then among the run's inputs.
pub(crate) fn open(path: &Path, access: &Access) -> Result<File> {
    access.ledger.note_text(path)?;
    File::open(path).context(|| format!("{} cannot be opened", path.display()))
}

/// The text of a file, which is then among the run's inputs.
pub fn read_text(path: &Path, access: &Access) -> Result<String> {
    text_of(open(path, access)?, &path.to_string_lossy())
}

/// All that `input` holds, which errors call `name`.
pub fn text_of(input: impl Read, name: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let mut limited = text::decoded(input).take(MAX_TEXT_BYTES as u64 + 1);
    limited.read_to_end(&mut bytes).context(|| format!("{name} cannot be read"))?;
    if bytes.len() > MAX_TEXT_BYTES {
        refuse!("{name} is above the limit of {MAX_TEXT_BYTES} bytes for a text");
    }
    let locate = |at: usize| format!("line {}, byte {at}", bytes[..at].split(|&byte| byte == b'\n').count());
    if let Some(at) = bytes.iter().position(|&byte| byte == 0) {
        refuse!("{name} has a NUL at {}, so it is not text; save it as UTF-8", locate(at));
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(text.into()),
        Err(error) => refuse!("{name} is not valid UTF-8 at {}; save it as UTF-8", locate(error.valid_up_to())),
    }
}

/// A file's `text` as a prompt: less the one line end that editors add.
pub fn without_line_end(text: &str) -> &str {
    text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text)
}

/// The value of `setting` that the file at `path` holds as this `text`.
pub fn setting_from_text(setting: Setting, text: &str, path: &Path) -> Result<Value> {
    let path = path.display();
    match setting {
        Setting::SystemPrompt => Ok(without_line_end(text).into()),
        Setting::JsonSchema if text.len() > sampler::MAX_GRAMMAR_BYTES => {
            refuse!("{path} is above the limit of {} bytes for a schema", sampler::MAX_GRAMMAR_BYTES)
        }
        Setting::JsonSchema => match serde_json::from_str(text) {
            Ok(Value::Null) => refuse!("{path} is null, not a JSON object"),
            Ok(schema) => Ok(schema),
            Err(error) => refuse!("{path} is not valid JSON: {error}"),
        },
        _ => Ok(text.into()),
    }
}

/// The `length` bytes of `file` from `offset` on.
pub(crate) fn read_at(mut file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
