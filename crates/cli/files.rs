//! Reading people's text, and writing without losing any.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use tempfile::NamedTempFile;

use crate::exit::Exit;
use crate::signals;

pub const MAX_TEXT_BYTES: usize = 16 << 20;
const PARTIAL_PREFIX: &str = ".runner-";
const PARTIAL_SUFFIX: &str = ".partial";

/// Opens a file, or stdin for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("{} cannot be opened", path.display()))?))
}

pub fn read_text(path: &Path) -> Result<String> {
    let (mut bytes, name) = (Vec::new(), if path == "-" { "stdin".into() } else { path.display().to_string() });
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
    let (mut stdout, _signals) = (io::stdout().lock(), signals::allow());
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
    print_line(text)
        .or_else(|error| if matches!(error.downcast_ref(), Some(Exit::ClosedPipe)) { Ok(()) } else { Err(error) })
}

/// Refuses to write results over one of `inputs`, or over any model or adapter.
pub fn protect(output: &Path, inputs: &[&Path]) -> Result<()> {
    let mut magic = [0; 4];
    let is_gguf = output.is_file()
        && File::open(output).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"GGUF";
    if is_gguf
        || inputs.iter().any(|&input| is_same_file(if input == "-" { Path::new("/dev/stdin") } else { input }, output))
    {
        bail!("{} is a model or one of the inputs; write to another file", output.display());
    }
    Ok(())
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity =
        |path: &Path| path.metadata().ok().filter(|about| about.is_file()).map(|about| (about.dev(), about.ino()));
    identity(a).is_some() && identity(a) == identity(b)
}

/// The folder that `path` is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}

/// Replaces `path` by what `write` writes, or leaves it as it was.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_checked(path, write, |_| Ok(()))
}

/// The same, but the new file must also pass `check`.
pub fn write_checked(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
    check: impl FnOnce(&File) -> Result<()>,
) -> Result<()> {
    let cannot = || format!("{} cannot be written", path.display());
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|about| !about.is_file()) {
        // Renaming would replace the device or the pipe itself.
        return write(&mut File::options().write(true).open(path).with_context(cannot)?).with_context(cannot);
    }
    let (target, _signals) = (path.canonicalize().unwrap_or_else(|_| path.into()), signals::defer());
    let permissions = existing.map_or(PermissionsExt::from_mode(0o666), |about| about.permissions());
    remove_abandoned_files(folder_of(&target));
    let file = partial_file(folder_of(&target), permissions).with_context(cannot)?;
    let mut out = BufWriter::with_capacity(1 << 20, file.as_file());
    write(&mut out)?;
    out.into_inner().map_err(io::IntoInnerError::into_error).and_then(File::sync_all).with_context(cannot)?;
    check(file.as_file())?;
    file.persist(&target).map(drop).with_context(cannot)
}

/// A file that is locked for as long as this process lives, so that others can tell it from an abandoned one.
fn partial_file(folder: &Path, permissions: Permissions) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PARTIAL_PREFIX).suffix(PARTIAL_SUFFIX).permissions(permissions);
    loop {
        let file = builder.tempfile_in(folder)?;
        // Where files cannot be locked, nobody removes them either.
        let _ = file.as_file().lock();
        // Another run may have removed it before it was locked.
        if file.path().exists() {
            return Ok(file);
        }
    }
}

/// Removes what runs that were killed while writing have left in `folder`.
fn remove_abandoned_files(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(PARTIAL_PREFIX)
            && name.ends_with(PARTIAL_SUFFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            // Failing to tidy up is no reason not to write.
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
