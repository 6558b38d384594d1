//! From bytes to a checked header. Nothing is allocated on the word of a length field alone.

use std::collections::HashSet;
use std::ops::Range;

use crate::metadata::{ARRAY_TAG, STRING_TAG};
use crate::{Error, MAGIC, Metadata, Scalar, Strings, TensorInfo, TensorType, Value};

const MAX_HEADER_BYTES: usize = 64 << 20;
const MAX_KEYS: usize = 1 << 16;
const MAX_TENSORS: usize = 1 << 16;
const MAX_DIMENSIONS: usize = 4;

pub(crate) struct Header {
    pub metadata: Metadata,
    /// Each tensor with its place in the file.
    pub tensors: Vec<(TensorInfo, Range<usize>)>,
}

/// Checks `bytes` as a whole GGUF file.
pub fn check_header(bytes: &[u8]) -> Result<(), Error> {
    parse(bytes).map(drop)
}

/// The architecture that a file names, if it does so in these first bytes.
pub fn architecture_in(start: &[u8]) -> Option<String> {
    const VERSION_AND_COUNTS: usize = 4 + 8 + 8;
    let mut cursor = Cursor { bytes: start.strip_prefix(MAGIC)?.get(VERSION_AND_COUNTS..)?, at: 0 };
    loop {
        let key = cursor.string().ok()?;
        if let ("general.architecture", Value::String(name)) = (key, cursor.value(key).ok()?) {
            return Some(crate::names::plain_architecture(&name).into());
        }
    }
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Header, Error> {
    if !bytes.starts_with(MAGIC) {
        return Err(Error::NotGguf(identify(bytes)));
    }
    let mut cursor = Cursor { bytes, at: MAGIC.len() };
    match cursor.u32()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => {
            return Err(Error::NotGguf("it was written for a big-endian machine; get the little-endian file"));
        }
        version => return Err(Error::Version(version)),
    }
    let tensor_count = cursor.count("the tensor count", MAX_TENSORS)?;
    let key_count = cursor.count("the key count", MAX_KEYS)?;

    let mut metadata = Metadata::default();
    for _ in 0..key_count {
        let key = cursor.string()?;
        if metadata.set(key, cursor.value(key)?).is_some() {
            return Err(Error::Damaged(format!("the key {key} appears twice")));
        }
    }
    let table = (0..tensor_count).map(|_| cursor.tensor()).collect::<Result<Vec<_>, _>>()?;
    let alignment = metadata.alignment()?;
    let tensors = place(table, cursor.at.next_multiple_of(alignment), alignment)?;
    match tensors.iter().map(|(_, range)| range.end).max() {
        Some(expected) if expected > bytes.len() => Err(Error::CutData { size: bytes.len(), expected }),
        _ => Ok(Header { metadata, tensors }),
    }
}

/// Tensors follow each other with nothing but padding between them, so any other offset is damage.
fn place(
    mut table: Vec<(TensorInfo, u64)>,
    data_start: usize,
    alignment: usize,
) -> Result<Vec<(TensorInfo, Range<usize>)>, Error> {
    table.sort_by_key(|(_, offset)| *offset);
    let mut names = HashSet::new();
    let mut placed = Vec::new();
    let mut start = data_start;
    if let Some((twice, _)) = table.iter().find(|(info, _)| !names.insert(info.name.clone())) {
        return Err(Error::Damaged(format!("the tensor {} appears twice", twice.name)));
    }
    for (info, offset) in table {
        let damaged = |problem: String| Error::Damaged(format!("the tensor {} {problem}", info.name));
        let end = info.byte_size().and_then(|size| start.checked_add(size)).filter(|&end| end < 1 << 56);
        let end = end.ok_or_else(|| damaged(format!("cannot be {} with shape {:?}", info.kind, info.shape)))?;
        if offset != (start - data_start) as u64 {
            return Err(damaged(format!(
                "is at offset {offset}, but the data before it ends at {}",
                start - data_start
            )));
        }
        placed.push((info, start..end));
        start = end.next_multiple_of(alignment);
    }
    Ok(placed)
}

/// Says what a file is that people take for a GGUF, and what to do about it.
fn identify(bytes: &[u8]) -> &'static str {
    let start = bytes[..bytes.len().min(256)].trim_ascii_start();
    if bytes.is_empty() {
        "it is empty; download it again"
    } else if start.starts_with(b"version https://git-lfs") {
        "it is a Git LFS pointer; run `git lfs pull` to fetch the model itself"
    } else if [b"lmgg", b"fmgg", b"tjgg", b"algg"].iter().any(|magic| bytes.starts_with(*magic)) {
        "it is in the old GGML or GGJT format; convert the original model with `runner convert`"
    } else if bytes.get(7..9) == Some(b"\0{") {
        "it is a safetensors file; give the folder that holds it, or convert that with `runner convert`"
    } else if start.starts_with(b"<") {
        "it is an HTML page; download the file itself (a /resolve/ link, not /blob/), or name its repository"
    } else if bytes.starts_with(b"PK") {
        "it is a zip archive or a PyTorch checkpoint; save the model as safetensors and use `runner convert`"
    } else {
        "it does not start with the bytes GGUF"
    }
}

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        let end = self.at + length;
        if end > MAX_HEADER_BYTES {
            return Err(Error::Limit { what: "the metadata's size", found: end as u64, limit: MAX_HEADER_BYTES });
        }
        let Some(taken) = self.bytes.get(self.at..end) else {
            return Err(Error::CutHeader { size: self.bytes.len() });
        };
        self.at = end;
        Ok(taken)
    }

    fn u32(&mut self) -> Result<u32, Error> {
        Ok(u32::from_le_bytes(self.take(4)?.try_into().expect("took 4 bytes")))
    }

    fn u64(&mut self) -> Result<u64, Error> {
        Ok(u64::from_le_bytes(self.take(8)?.try_into().expect("took 8 bytes")))
    }

    fn count(&mut self, what: &'static str, limit: usize) -> Result<usize, Error> {
        match self.u64()? {
            found if found > limit as u64 => Err(Error::Limit { what, found, limit }),
            found => Ok(found as usize),
        }
    }

    fn string(&mut self) -> Result<&'a str, Error> {
        let length = self.count("a string's length", MAX_HEADER_BYTES)?;
        let at = self.at;
        str::from_utf8(self.take(length)?).map_err(|_| Error::Damaged(format!("the string at byte {at} is not UTF-8")))
    }

    fn value(&mut self, key: &str) -> Result<Value, Error> {
        let scalar = |tag| match Scalar::from_tag(tag) {
            Some(kind) => Ok(kind),
            None if tag == ARRAY_TAG => Err(Error::Damaged(format!("the key {key} nests an array in an array"))),
            None => Err(Error::Damaged(format!("the key {key} has the unknown type {tag}"))),
        };
        match self.u32()? {
            STRING_TAG => Ok(Value::String(self.string()?.into())),
            ARRAY_TAG => {
                let tag = self.u32()?;
                let length = self.count("an array's length", MAX_HEADER_BYTES)?;
                if tag == STRING_TAG {
                    return (0..length).map(|_| self.string()).collect::<Result<Strings, _>>().map(Value::Strings);
                }
                let kind = scalar(tag)?;
                Ok(Value::Scalars(kind, self.take(length * kind.width())?.into()))
            }
            tag => scalar(tag).and_then(|kind| Ok(kind.decode(self.take(kind.width())?))),
        }
    }

    fn tensor(&mut self) -> Result<(TensorInfo, u64), Error> {
        let name = self.string()?;
        let damaged = |problem: String| Error::Damaged(format!("the tensor {name} has {problem}"));
        let dimensions = self.u32()? as usize;
        if !(1..=MAX_DIMENSIONS).contains(&dimensions) {
            return Err(damaged(format!("{dimensions} dimensions")));
        }
        let shape: Vec<_> = (0..dimensions).map(|_| Ok(self.u64()? as usize)).collect::<Result<_, Error>>()?;
        if shape.contains(&0) {
            return Err(damaged(format!("the empty shape {shape:?}")));
        }
        let id = self.u32()?;
        let kind = TensorType::ALL.iter().find(|kind| **kind as u32 == id);
        let kind = *kind.ok_or_else(|| damaged(format!("the unknown type {id}")))?;
        Ok((TensorInfo { name: name.into(), shape, kind }, self.u64()?))
    }
}
