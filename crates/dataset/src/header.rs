//! Finds a table's header and its delimiter, by the names that the header must have.

use std::cmp::Reverse;
use std::io::Read;
use std::ops::Range;

use csv::{ByteRecord, Reader, ReaderBuilder};
use engine::Error;

use crate::answer_path::root_of;
use crate::entry::{OTHER_ENCODING, find_column, refusal};
use crate::quoting::is_well_quoted;

/// Spreadsheets choose the delimiter by the computer's language, whatever the file is called.
const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_ROWS_ABOVE: usize = 20;
/// This many of the rows below a header show whether it fits them.
const ROWS_TO_FIT: usize = 10;
/// The rows with text that are looked at.
pub(crate) const FIRST_ROWS: usize = MAX_ROWS_ABOVE + 1 + ROWS_TO_FIT;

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

/// The first rows with text, each with its place in `start`.
fn first_rows(start: &[u8], delimiter: u8) -> Vec<(ByteRecord, Range<usize>)> {
    let mut reader = reader(start, delimiter);
    let mut rows = Vec::new();
    let mut row = ByteRecord::new();
    let mut previous_end = 0;
    while rows.len() < FIRST_ROWS && reader.read_byte_record(&mut row).unwrap_or(false) {
        let line_ends = start[previous_end..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let place = previous_end + line_ends..reader.position().byte() as usize;
        previous_end = place.end;
        if !row.iter().all(is_blank) {
            rows.push((row.clone(), place));
        }
    }
    rows
}

impl Header {
    /// `start` is the beginning of the file.
    pub fn find(start: &[u8], usual_delimiter: u8, needed: &[String]) -> Result<Self, Error> {
        let delimiters =
            [usual_delimiter].into_iter().chain(DELIMITERS.into_iter().filter(|&one| one != usual_delimiter));
        let readings: Vec<_> = delimiters.map(|delimiter| (delimiter, first_rows(start, delimiter))).collect();
        // With the wrong delimiter, the lines of a quoted cell look like rows.
        let is_inside_a_cell = |offset: usize| {
            readings.iter().any(|(_, rows)| {
                let around = rows.iter().find(|(_, place)| place.start < offset && offset < place.end);
                around.is_some_and(|(cells, place)| is_well_quoted(&start[place.clone()], cells, false))
            })
        };
        let mut candidates = Vec::new();
        for (delimiter, rows) in &readings {
            for (above, (row, place)) in rows.iter().enumerate().take(MAX_ROWS_ABOVE + 1) {
                let header = Self::new(row, *delimiter, above);
                let has_no_delimiter = row.len() == 1 && *delimiter != usual_delimiter;
                if !has_no_delimiter && !is_inside_a_cell(place.start) {
                    let fits = header.fits(rows[above + 1..].iter().map(|(row, _)| row));
                    candidates.push((header, fits));
                }
            }
        }
        Self::best_of(candidates, needed)
    }

    /// The same among the first `rows` of a sheet, whose cells are apart already.
    pub fn among(rows: &[ByteRecord], needed: &[String]) -> Result<Self, Error> {
        let candidate = |(above, row)| {
            let header = Self::new(row, b',', above);
            let fits = header.fits(rows[above + 1..].iter());
            (header, fits)
        };
        Self::best_of(rows.iter().enumerate().take(MAX_ROWS_ABOVE + 1).map(candidate).collect(), needed)
    }

    /// Each candidate comes with whether it fits the rows below.
    fn best_of(candidates: Vec<(Self, bool)>, needed: &[String]) -> Result<Self, Error> {
        let rank = |(header, fits): &(Self, bool)| {
            let found = needed.iter().filter(|name| header.has(name) != Ok(false)).count();
            let width = header.names.len();
            // A title has one cell, and does not fit. Of the rest, the first is the header and the others are data.
            (Reverse(found), Reverse(*fits && found > 0), Reverse(width.min(2)), header.rows_above, Reverse(width))
        };
        let Some((mut header, _)) = candidates.into_iter().min_by_key(rank) else {
            return refusal("the table is empty");
        };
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

    /// `name` may be a path into a column's JSON.
    fn has(&self, name: &str) -> Result<bool, String> {
        Ok(find_column(&self.names, name)?.is_some() || find_column(&self.names, root_of(name))?.is_some())
    }

    /// Whether `row` has a cell for each name, and no further one with text.
    pub fn suits(&self, row: &ByteRecord) -> bool {
        row.len() >= self.names.len() && row.iter().skip(self.names.len()).all(is_blank)
    }

    fn fits<'a>(&self, below: impl Iterator<Item = &'a ByteRecord>) -> bool {
        let verdicts: Vec<_> = below.take(ROWS_TO_FIT).map(|row| self.suits(row)).collect();
        let suiting = verdicts.iter().filter(|&&suits| suits).count();
        if verdicts.is_empty() { self.rows_above == 0 } else { 2 * suiting >= verdicts.len() }
    }

    fn check(&self, needed: &[String]) -> Result<(), Error> {
        if self.names.iter().any(|name| name.contains(['\0', char::REPLACEMENT_CHARACTER])) {
            return Err(Error::advising("the header is not valid UTF-8", OTHER_ENCODING));
        }
        for name in needed {
            if !self.has(name).map_err(Error::Input)? {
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
