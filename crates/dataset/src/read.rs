//! Streams the rows of a file.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};

use engine::Error;
use flate2::bufread::MultiGzDecoder;
use serde_json::Map;

use crate::entry::{MAX_ROW_BYTES, refusal};
use crate::metered::Metered;
use crate::{Entry, Format, Preamble, Reading, columnar, json, table, workbook};

const GZIP: &[u8] = b"\x1f\x8b";
const ZIP: &[u8] = b"PK\x03";
const PARQUET: &[u8] = b"PAR1\x15";
const ARROW_FILE: &[u8] = b"ARROW1\0";
const ARROW_STREAM: &[u8] = b"\xff\xff\xff\xff";
const NEEDS_A_FILE: &str = "it is Parquet, Arrow or a workbook, which must be a plain file and not a pipe or gzip";
const COMPRESSED: &str = "it is compressed, and not once with gzip; unpack it first";

/// How the streams begin that hold rows and are no text.
const OTHER_FORMATS: [(&[u8], &str); 8] = [
    (ZIP, NEEDS_A_FILE),
    (PARQUET, NEEDS_A_FILE),
    (ARROW_FILE, NEEDS_A_FILE),
    (b"\xd0\xcf\x11", "it is a workbook in Excel's old format or with a password; save it as .xlsx without one"),
    (GZIP, COMPRESSED),
    (b"\x28\xb5\x2f\xfd", COMPRESSED),
    (b"\xfd7zXZ", COMPRESSED),
    (b"BZh91AY", COMPRESSED),
];

/// The libraries for binary formats can panic on a damaged file.
fn without_panic(read: impl FnOnce() -> Result<Preamble, Error>) -> Result<Preamble, Error> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| refusal("it is damaged"))
}

/// As [`read`], and a plain file may also be Parquet, Arrow or a workbook.
pub fn read_file(
    mut file: File,
    format: Format,
    needed: &[String],
    reading: &Reading,
    mut take: impl FnMut(Entry) -> bool,
) -> Result<Preamble, Error> {
    if !file.metadata()?.is_file() {
        return read(file, format, needed, reading, take);
    }
    let mut start = Vec::new();
    file.by_ref().take(8).read_to_end(&mut start)?;
    file.rewind()?;
    if start.starts_with(ZIP) {
        without_panic(|| workbook::read(file, needed, reading, &mut take))
    } else if start.starts_with(PARQUET) {
        without_panic(|| columnar::read_parquet(file, reading, &mut take))
    } else if start.starts_with(ARROW_FILE) {
        without_panic(|| columnar::read_arrow_file(file, reading, &mut take))
    } else {
        read(file, format, needed, reading, take)
    }
}

/// Calls `take` with each row of `input`, while it returns true. A table's header is the row that has the `needed` names.
///
/// A row that cannot be read is an entry too. An error is a fault after which rows can no longer be told apart.
pub fn read(
    input: impl Read,
    format: Format,
    needed: &[String],
    reading: &Reading,
    mut take: impl FnMut(Entry) -> bool,
) -> Result<Preamble, Error> {
    let mut input = BufReader::new(input);
    if !input.fill_buf()?.starts_with(GZIP) {
        return read_unpacked(&mut input, format, needed, reading, &mut take);
    }
    // A small file can unpack without end, so a row that is too long is not passed over here.
    let count = &Cell::new(0);
    let mut unpacked = BufReader::new(Metered { input: MultiGzDecoder::new(input), count });
    read_unpacked(&mut unpacked, format, needed, reading, &mut |entry| {
        count.set(0);
        take(entry)
    })
}

/// A file that is one text, as UTF-8. It may be compressed.
pub fn running_text(file: File, reading: &Reading) -> Result<impl Read, Error> {
    reading.refuse_split()?;
    let mut input = BufReader::new(file);
    let unpacked: Box<dyn Read> =
        if input.fill_buf()?.starts_with(GZIP) { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    reading.decoded(unpacked)
}

fn read_unpacked(
    input: &mut dyn BufRead,
    format: Format,
    needed: &[String],
    reading: &Reading,
    take: &mut dyn FnMut(Entry) -> bool,
) -> Result<Preamble, Error> {
    let start = input.fill_buf()?;
    if start.starts_with(ARROW_STREAM) {
        return without_panic(|| columnar::read_arrow_stream(input, reading, take));
    }
    if let Some((_, problem)) = OTHER_FORMATS.iter().find(|(known, _)| start.starts_with(known)) {
        return refusal(*problem);
    }
    if format.is_typed() {
        return refusal("it is not in the format that its name says");
    }
    reading.refuse_split()?;
    let input = BufReader::new(reading.decoded(input)?);
    if let Some(delimiter) = format.delimiter() {
        return table::read(input, delimiter, needed, take);
    }
    read_lines(input, format, take)?;
    Ok(Preamble::default())
}

fn read_lines(mut input: impl BufRead, format: Format, take: &mut dyn FnMut(Entry) -> bool) -> Result<(), Error> {
    let mut ordinal = 0;
    for number in 1.. {
        let mut bytes = Vec::new();
        if input.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if ordinal == 0 && format == Format::Json {
            if bytes.trim_ascii().starts_with(b"[") {
                // The blank lines come along, so that the parser's line numbers are the file's.
                let blank_lines = std::io::repeat(b'\n').take(number as u64 - 1);
                return json::read_array(blank_lines.chain(&bytes[..]).chain(input), take);
            }
            if bytes.trim_ascii() == b"{" {
                return refusal("it is indented JSON; put the rows in an array, or one on each line as `jq -c` does");
            }
        }
        if bytes.len() > MAX_ROW_BYTES && !bytes.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        if bytes.trim_ascii().is_empty() {
            continue;
        }
        ordinal += 1;
        let keys = text_of_line(&bytes).and_then(|line| match format {
            Format::Text => Ok(Map::from_iter([("prompt".into(), line.into())])),
            _ => json::parse_object(line).map_err(|error| error.to_string()),
        });
        let has_other_encoding = keys.is_err() && bytes.len() <= MAX_ROW_BYTES && str::from_utf8(&bytes).is_err();
        if !take(Entry { has_other_encoding, ..Entry::new(ordinal, Some(number), keys) }) {
            break;
        }
    }
    Ok(())
}

fn text_of_line(bytes: &[u8]) -> Result<&str, String> {
    if bytes.len() > MAX_ROW_BYTES {
        return Err(format!("it is above the limit of {MAX_ROW_BYTES} bytes"));
    }
    let line = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    match str::from_utf8(line.strip_suffix(b"\r").unwrap_or(line)) {
        Err(error) => Err(format!("not valid UTF-8 at byte {} of the line", error.valid_up_to() + 1)),
        Ok(text) if text.trim().contains(['\0', '\r']) => {
            Err("it has a NUL or a lone carriage return; save the file as UTF-8 with LF or CRLF line ends".into())
        }
        Ok(text) => Ok(text),
    }
}
