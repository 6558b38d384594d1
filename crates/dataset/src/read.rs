//! Streams the rows of a file.

use std::io::{BufRead, BufReader, Read};

use engine::Error;
use serde_json::Map;

use crate::entry::{MAX_ROW_BYTES, refusal};
use crate::{Entry, Format, Preamble, json, table};

const WORKBOOK: &str = "it is a workbook or an archive; save it as CSV in UTF-8";
const COLUMNAR: &str = "it is Parquet or Arrow, which runner does not read; export it as JSON Lines or CSV";
const COMPRESSED: &str = "it is compressed; unpack it first";

/// How the files begin that hold rows and are no text.
const OTHER_FORMATS: [(&[u8], &str); 9] = [
    (b"PK\x03", WORKBOOK),
    (b"\xd0\xcf\x11", WORKBOOK),
    (b"PAR1\x15", COLUMNAR),
    (b"ARROW1\0", COLUMNAR),
    (b"\xff\xff\xff\xff", COLUMNAR),
    (b"\x1f\x8b", "it is compressed with gzip; unpack it first"),
    (b"\x28\xb5\x2f\xfd", COMPRESSED),
    (b"\xfd7zXZ", COMPRESSED),
    (b"BZh91AY", COMPRESSED),
];

/// Calls `take` with each row of `input`, while it returns true. A table's header is the row that has the `needed` names.
///
/// A row that cannot be read is an entry too. An error is a fault after which rows can no longer be told apart.
pub fn read(
    input: impl Read,
    format: Format,
    needed: &[String],
    mut take: impl FnMut(Entry) -> bool,
) -> Result<Preamble, Error> {
    let mut input = BufReader::new(input);
    let start = input.fill_buf()?;
    if let Some((_, problem)) = OTHER_FORMATS.iter().find(|(known, _)| start.starts_with(known)) {
        return refusal(*problem);
    }
    let input = BufReader::new(text::decoded(input));
    if let Some(delimiter) = format.delimiter() {
        return table::read(input, delimiter, needed, &mut take);
    }
    read_lines(input, format, &mut take)?;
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
        if !take(Entry::new(ordinal, Some(number), keys)) {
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
