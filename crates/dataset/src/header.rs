//! Finds a table's header and its delimiter, by the names that the header must have.

use std::cmp::Reverse;
use std::io::Read;

use csv::{ByteRecord, Reader, ReaderBuilder};

use crate::Error;
use crate::entry::find_column;
use crate::error::refusal;

/// Spreadsheets choose the delimiter by the computer's language, whatever the file is called.
const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_ROWS_ABOVE: usize = 20;

pub(crate) struct Header {
    pub delimiter: u8,
    /// How many rows with text come before it.
    pub rows_above: usize,
    /// Without the empty ones at the end.
    pub names: Vec<String>,
    /// Whether a name has spaces around it, as when a table is typed by hand.
    pub is_padded: bool,
}

pub(crate) fn reader<R: Read>(input: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

pub(crate) fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

impl Header {
    /// `start` is the beginning of the file.
    pub fn find(start: &[u8], usual_delimiter: u8, needed: &[String]) -> Result<Self, Error> {
        let mut candidates = Vec::new();
        for delimiter in [usual_delimiter].into_iter().chain(DELIMITERS) {
            let rows = reader(start, delimiter).into_byte_records().map_while(Result::ok);
            let with_text = rows.filter(|row| !row.iter().all(is_blank)).take(MAX_ROWS_ABOVE + 1);
            candidates.extend(with_text.enumerate().map(|(above, row)| Self::new(&row, delimiter, above)));
        }
        let rank = |header: &Self| {
            let has = |name: &&String| find_column(&header.names, name) != Ok(None);
            let found = needed.iter().filter(has).count();
            // Without a name to go by, a row of data would look like a header too.
            let width = if found > 0 { header.names.len() } else { header.names.len().min(2) };
            (Reverse(found), Reverse(width), header.rows_above)
        };
        let Some(mut header) = candidates.into_iter().min_by_key(rank) else { return refusal("the table is empty") };
        header.check(needed)?;
        for (number, name) in (1..).zip(&mut header.names).filter(|(_, name)| name.is_empty()) {
            *name = format!("column_{number}");
        }
        Ok(header)
    }

    fn new(row: &ByteRecord, delimiter: u8, rows_above: usize) -> Self {
        let cells: Vec<_> = row.iter().map(String::from_utf8_lossy).collect();
        let mut names: Vec<_> = cells.iter().map(|cell| cell.trim().to_owned()).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let is_padded = cells.iter().zip(&names).any(|(cell, name)| cell != name);
        Self { delimiter, rows_above, names, is_padded }
    }

    fn check(&self, needed: &[String]) -> Result<(), Error> {
        if self.names.iter().any(|name| name.contains(['\0', char::REPLACEMENT_CHARACTER])) {
            return refusal("the header is not valid UTF-8; save the file as CSV in UTF-8");
        }
        for name in needed {
            if find_column(&self.names, name).map_err(Error::Input)?.is_none() {
                let shown: Vec<String> =
                    self.names.iter().take(30).map(|name| name.chars().take(40).collect()).collect();
                let advice = match name.as_str() {
                    "prompt" => "; name one so, or make the prompt with a template",
                    _ if self.names.iter().any(|name| name.contains([' ', '-'])) => {
                        "; in a template, write _ for a space or a hyphen"
                    }
                    _ => "",
                };
                return refusal(format!(
                    "the table has no column {name:?}, and its header seems to be {shown:?}{advice}"
                ));
            }
        }
        let mut sorted: Vec<_> = self.names.iter().filter(|name| !name.is_empty()).collect();
        sorted.sort();
        match sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => refusal(format!("two columns are called {:?}; rename one", pair[0])),
            None => Ok(()),
        }
    }
}
