//! The prompt cache's file: a heading that says what it is for, and then segments that are only ever appended.
//!
//! A segment holds some tokens of one sequence, and what was computed for them. It may go on from a place in an earlier
//! one, so a long instruction is stored once. Every part has a checksum. Numbers are little-endian.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use files::Audience;
use graph::Token;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const MAGIC: &[u8] = b"runner prompt cache\n";
const VERSION: u64 = 1;
/// How llama.cpp's session files start.
const LLAMA_CPP_MAGIC: &[u8] = b"nsgg";
const NO_PARENT: u64 = u64::MAX;

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("it is llama.cpp's, whose numbers are not ours")]
    LlamaCpp,
    #[error("it is not a prompt cache")]
    Foreign,
    #[error("it is from a later release")]
    Later,
    #[error("it is cut off or damaged")]
    Damaged,
    #[error("it was made with {0}")]
    Stale(String),
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl Problem {
    /// Whether the file is a cache of ours that is of no more use.
    pub fn allows_replacing(&self) -> bool {
        matches!(self, Self::Damaged | Self::Stale(_))
    }
}

/// What all of a file's contents depend on. Each entry has words for a difference, and a hash.
pub(super) type Identity = [(&'static str, u64)];

/// What only sequences with the same keys and values have in common.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Key {
    pub adapters: u64,
    /// A hash of the encoder's input, and of whether LongRoPE's long factors apply.
    pub context: [u64; 2],
}

/// What a segment starts with. Its tokens, a checksum of both, and its data follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    key: Key,
    parent: u64,
    /// The tokens of the parent's sequence that come before its own.
    skipped: u64,
    tokens: u64,
    data_bytes: u64,
    data_hash: u64,
}

pub(super) struct Segment {
    pub key: Key,
    pub parent: Option<usize>,
    /// The whole sequence, of which it has the tokens in `span`.
    pub tokens: Vec<Token>,
    pub span: Range<usize>,
    data: Range<usize>,
    data_hash: u64,
}

fn heading(identity: &Identity) -> Vec<u8> {
    let numbers = [VERSION].into_iter().chain(identity.iter().map(|&(_, hash)| hash));
    let mut bytes: Vec<_> = MAGIC.iter().copied().chain(numbers.flat_map(u64::to_le_bytes)).collect();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

fn check_heading(bytes: &[u8], identity: &Identity) -> Result<usize, Problem> {
    if bytes.starts_with(LLAMA_CPP_MAGIC) {
        return Err(Problem::LlamaCpp);
    }
    if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
        return Err(Problem::Foreign);
    }
    let length = heading(identity).len();
    let found = bytes.get(..length).ok_or(Problem::Damaged)?;
    let numbers: Vec<_> = found[MAGIC.len()..].as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    if numbers[numbers.len() - 1] != xxh3_64(&found[..length - 8]) {
        return Err(Problem::Damaged);
    }
    if numbers[0] != VERSION {
        return Err(Problem::Later);
    }
    match identity.iter().zip(&numbers[1..]).find(|((_, ours), theirs)| ours != *theirs) {
        Some(((difference, _), _)) => Err(Problem::Stale((*difference).into())),
        None => Ok(length),
    }
}

/// Reads the segment at `start`, but not its data.
fn read_segment(bytes: &[u8], start: usize, earlier: &[Segment]) -> Option<Segment> {
    let mut rest = &bytes[start..];
    let head: Head = bytemuck::pod_read_unaligned(rest.split_off(..size_of::<Head>())?);
    let own = rest.split_off(..usize::try_from(head.tokens).ok()?.checked_mul(size_of::<Token>())?)?;
    let checked = &bytes[start..bytes.len() - rest.len()];
    if rest.split_off(..8)? != xxh3_64(checked).to_le_bytes() || head.data_bytes > rest.len() as u64 {
        return None;
    }
    let parent = (head.parent != NO_PARENT).then_some(head.parent as usize);
    let before = match parent {
        Some(parent) => &earlier.get(parent)?.tokens[..],
        None => &[],
    };
    let mut tokens = before.get(..head.skipped as usize)?.to_vec();
    tokens.extend(own.as_chunks().0.iter().copied().map(Token::from_le_bytes));
    let data_start = bytes.len() - rest.len();
    Some(Segment {
        key: head.key,
        parent,
        span: head.skipped as usize..tokens.len(),
        tokens,
        data: data_start..data_start + head.data_bytes as usize,
        data_hash: head.data_hash,
    })
}

/// The segments in a file's `bytes`. An empty file has none.
pub(super) fn segments(bytes: &[u8], identity: &Identity) -> Result<Vec<Segment>, Problem> {
    let mut segments = Vec::new();
    let mut start = if bytes.is_empty() { 0 } else { check_heading(bytes, identity)? };
    while start < bytes.len() {
        let segment = read_segment(bytes, start, &segments).ok_or(Problem::Damaged)?;
        start = segment.data.end;
        segments.push(segment);
    }
    Ok(segments)
}

impl Segment {
    /// Its data in the file's `bytes`, if that is whole.
    pub fn data<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], Problem> {
        Some(&bytes[self.data.clone()]).filter(|data| xxh3_64(data) == self.data_hash).ok_or(Problem::Damaged)
    }
}

/// Opens and locks the file, so that nobody reads it while another writes. `None` if it is to be read and is absent.
pub(super) fn open(path: &Path, for_writing: bool) -> Result<Option<File>, Problem> {
    match path.metadata() {
        Ok(about) if !about.is_file() => return Err(Problem::Foreign),
        Err(error) if error.kind() == io::ErrorKind::NotFound && !for_writing => return Ok(None),
        _ => {}
    }
    let file =
        Audience::OWNER.options().read(true).write(for_writing).create(for_writing).truncate(false).open(path)?;
    if for_writing { file.lock() } else { file.lock_shared() }?;
    Ok(Some(file))
}

/// Passes bytes on, and hashes them.
struct Hashing<W> {
    inner: W,
    hash: Xxh3,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hash.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// A segment that is about to be written.
pub(super) struct Addition<'a> {
    pub key: Key,
    pub parent: Option<usize>,
    pub skipped: usize,
    pub tokens: &'a [Token],
}

impl Addition<'_> {
    /// Appends it with the data that `write` gives. If that fails, the file is left as it was.
    pub fn append(
        &self,
        file: &File,
        identity: &Identity,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let length = file.metadata()?.len();
        self.write(file, identity, write).or_else(|error| file.set_len(length).and(Err(error)))
    }

    fn write(
        &self,
        mut file: &File,
        identity: &Identity,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        if file.seek(SeekFrom::End(0))? == 0 {
            file.write_all(&heading(identity))?;
        }
        // The head is written last, so a segment whose writer was killed fails its checksum.
        let start = file.stream_position()?;
        let data_start = file.seek(SeekFrom::Current((size_of::<Head>() + size_of_val(self.tokens) + 8) as i64))?;
        let mut data = Hashing { inner: BufWriter::with_capacity(1 << 20, file), hash: Xxh3::new() };
        write(&mut data)?;
        data.flush()?;
        let head = Head {
            key: self.key,
            parent: self.parent.map_or(NO_PARENT, |parent| parent as u64),
            skipped: self.skipped as u64,
            tokens: self.tokens.len() as u64,
            data_bytes: file.stream_position()? - data_start,
            data_hash: data.hash.digest(),
        };
        let mut bytes = [bytemuck::bytes_of(&head), bytemuck::cast_slice(self.tokens)].concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        file.seek(SeekFrom::Start(start))?;
        file.write_all(&bytes)
    }
}
