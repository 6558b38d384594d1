//! The rows of a CSV or TSV file.

use std::io::{self, Read};

use csv::ByteRecord;
use engine::Error;
use serde_json::{Map, Value};

use crate::entry::refusal;
use crate::header::{self, Header, is_blank};
use crate::quoting::{Recorder, is_well_quoted};
use crate::{Entry, Preamble};

/// The header is looked for in this much of the file.
const START_BYTES: u64 = 1 << 20;
const BAD_QUOTE: &str =
    "a cell begins with a quote and does not end with one; put such a cell in quotes, and double the quotes inside it";

pub(crate) fn read(
    mut input: impl Read,
    usual_delimiter: u8,
    needed: &[String],
    take: &mut dyn FnMut(Entry) -> bool,
) -> Result<Preamble, Error> {
    let mut start = Vec::new();
    input.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    let header = Header::find(&start, usual_delimiter, needed)?;
    let mut reader = header::reader(Recorder::new(start.chain(input)), header.delimiter);
    let mut row = ByteRecord::new();
    let mut notes = Vec::new();
    let mut to_skip = header.rows_above + 1;
    let mut lines_read = 0;
    let mut ordinal = 0;
    while reader.read_byte_record(&mut row).map_err(io::Error::other)? {
        let end = reader.position().byte();
        let bytes = reader.get_mut().take_until(end);
        let line_ends = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count();
        let blank_before = bytes.iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let line = lines_read + line_ends(&bytes[..blank_before]) + 1;
        lines_read += line_ends(&bytes);
        if row.iter().all(is_blank) {
            continue;
        }
        if to_skip > 0 {
            to_skip -= 1;
            if to_skip == 0 && header.rows_above > 0 {
                notes.push(format!("the header is on line {line}, and what is above it is passed over"));
            }
            continue;
        }
        let keys = if is_well_quoted(&bytes, &row, header.is_padded) {
            cells(&row, &header)
        } else if bytes.trim_ascii().contains(&b'\n') {
            return refusal(format!("line {line}: {BAD_QUOTE}"));
        } else {
            Err(BAD_QUOTE.into())
        };
        if keys.as_ref().is_ok_and(|keys| keys.len() > 1 && keys.iter().all(|(name, cell)| cell == name)) {
            // Files that were joined have their header more than once.
            continue;
        }
        ordinal += 1;
        let salvaged = if keys.is_err() { salvage(&row, &header) } else { Map::new() };
        let has_other_encoding = keys.is_err() && str::from_utf8(&bytes).is_err();
        if !take(Entry { ordinal, keys, line: Some(line), is_of_table: true, salvaged, has_other_encoding }) {
            break;
        }
    }
    if header.is_padded {
        notes.push("the header has spaces around its names, so those around the cells are left out too".into());
    }
    Ok(Preamble { columns: header.names, notes, ..Preamble::default() })
}

fn cells(row: &ByteRecord, header: &Header) -> Result<Map<String, Value>, String> {
    let columns = header.names.len();
    if !header.suits(row) {
        let delimiter = char::from(header.delimiter);
        let advice = if row.len() > columns {
            format!("; put a cell that has a {delimiter:?} in quotes")
        } else {
            String::new()
        };
        return Err(format!("it has {} cells, and the header has {columns}{advice}", row.len()));
    }
    let mut keys = Map::new();
    for (name, cell) in header.names.iter().zip(row) {
        let Some(text) = str::from_utf8(cell).ok().filter(|text| !text.contains('\0')) else {
            return Err(format!("its cell under {name:?} is not valid UTF-8 text"));
        };
        let text = if header.is_padded { text.trim() } else { text };
        // A checkout with CRLF must have the same prompts as one with LF.
        keys.insert(name.clone(), text.replace("\r\n", "\n").into());
    }
    Ok(keys)
}

/// The last column takes any cells that are too many, so that none is lost.
fn salvage(row: &ByteRecord, header: &Header) -> Map<String, Value> {
    let mut cells: Vec<_> = row.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
    if cells.len() > header.names.len() {
        let rest = cells.split_off(header.names.len() - 1);
        cells.push(rest.join(&char::from(header.delimiter).to_string()));
    }
    header.names.iter().cloned().zip(cells.into_iter().map(Value::from)).collect()
}
