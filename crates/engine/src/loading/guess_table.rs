//! The file that keeps what speculation has learned from one process for the next.
//!
//! It is a line that names it, a line of JSON that says what it is for, the table, and a checksum of all those.

use std::io::ErrorKind;
use std::path::PathBuf;

use decode::Successors;
use files::Output;
use progress::Observer;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8] = b"runner guess table\n";
pub(crate) const VERSION: u32 = 1;

#[derive(Clone)]
pub(crate) struct GuessTableFile {
    pub path: PathBuf,
    /// `None` if it is only read.
    pub output: Option<Output>,
    /// The format's version, the model and the adapters.
    pub identity: Value,
}

enum Found {
    Table(Successors),
    Nothing,
    Damaged,
    /// Something that may be of use to another, and why it is not to us.
    Other(String),
}

impl GuessTableFile {
    fn heading(&self) -> Vec<u8> {
        [MAGIC, self.identity.to_string().as_bytes(), b"\n"].concat()
    }

    fn find(&self, vocabulary: usize) -> Found {
        if self.path.metadata().is_ok_and(|about| !about.is_file()) {
            return Found::Other("it is not a file".into());
        }
        let bytes = match std::fs::File::open(&self.path).and_then(|file| gguf::map_file(&file)) {
            Ok(bytes) if bytes.is_empty() => return Found::Nothing,
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Found::Nothing,
            Err(error) => return Found::Other(error.to_string()),
        };
        if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(&bytes) {
            return Found::Other("it is not a table that runner wrote".into());
        }
        let Some((whole, _)) = bytes.split_last_chunk().filter(|(rest, sum)| xxh3_64(rest).to_le_bytes() == **sum)
        else {
            return Found::Damaged;
        };
        match whole.strip_prefix(&self.heading()[..]) {
            Some(table) => Successors::from_bytes(table, vocabulary).map_or(Found::Damaged, Found::Table),
            None => Found::Other("it was learned with another model, other adapters or a later release".into()),
        }
    }

    /// Reads the table. A file that is something else makes this one read-only.
    pub fn read(&mut self, vocabulary: usize, observer: &dyn Observer) -> Successors {
        let reason = match self.find(vocabulary) {
            Found::Table(table) => return table,
            Found::Nothing if self.output.is_some() => return Successors::default(),
            Found::Nothing => "it is absent or empty".into(),
            Found::Damaged => "it is cut off or damaged".into(),
            Found::Other(reason) => {
                self.output = None;
                reason
            }
        };
        let fate = if self.output.is_none() { "it is left as it is" } else { "it will be replaced" };
        observer.note(&format!("note: the guess table {} is not used, because {reason}; {fate}", self.path.display()));
        Successors::default()
    }

    pub fn write(&self, table: &Successors, observer: &dyn Observer) {
        let Some(output) = &self.output else { return };
        let mut bytes = [self.heading(), table.to_bytes()].concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        if let Err(error) = output.begin().and_then(|file| file.fill(&bytes)) {
            observer.note(&format!("warning: the guess table is not saved: {error}"));
        }
    }
}
