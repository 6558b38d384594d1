//! The rows of a sheet in an Excel workbook. They mean what the same table means in CSV.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use chrono::NaiveTime;
use csv::ByteRecord;
use engine::Error;
use serde_json::{Map, Value};

use crate::entry::{MAX_ROW_BYTES, are_alike, refusal};
use crate::header::{FIRST_ROWS, Header};
use crate::{Entry, Preamble, Reading};

type Workbook = Xlsx<BufReader<File>>;

/// A workbook may unpack to this much, and to so many times its size beyond that.
const FREE_BYTES: u64 = 32 << 20;
const MAX_RATIO: u64 = 200;
const MAX_COLUMNS: usize = 16_384;

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("it is not an .xlsx workbook, or is damaged: {cause}"))
}

/// A row with text. An empty cell is an empty text.
#[derive(Default)]
struct Row {
    number: usize,
    cells: Vec<Value>,
    /// The indices of the cells that are dates, and of those that show an error such as `#N/A`.
    times: Vec<usize>,
    errors: Vec<usize>,
}

pub(crate) fn read(
    file: File,
    needed: &[String],
    reading: &Reading,
    take: &mut dyn FnMut(Entry) -> bool,
) -> Result<Preamble, Error> {
    reading.refuse_encoding()?;
    check_size(&file)?;
    let mut workbook = Xlsx::new(BufReader::new(file)).map_err(damaged)?;
    let (sheet, mut header) = find_table(&mut workbook, needed, reading)?;
    let mut notes = Vec::new();
    let mut times = BTreeSet::new();
    let mut to_skip = header.rows_above + 1;
    let mut ordinal = 0;
    each_row(&mut workbook, &sheet, |row| {
        if to_skip > 0 {
            to_skip -= 1;
            if to_skip == 0 && header.rows_above > 0 {
                notes.push(format!("the header is on line {}, and what is above it is passed over", row.number));
            }
            return true;
        }
        // A cell beside the table cannot have slipped there, as it can in CSV.
        for number in header.names.len() + 1..=row.cells.len() {
            header.names.push(format!("column_{number}"));
        }
        times.extend(row.times.iter().filter_map(|&index| header.names.get(index).cloned()));
        let problem = problem_of(&row, &header, needed);
        let cells = row.cells.into_iter().chain(std::iter::repeat("".into()));
        let keys: Map<_, _> = header.names.iter().cloned().zip(cells).collect();
        if keys.len() > 1 && keys.iter().all(|(name, cell)| cell == name) {
            return true;
        }
        ordinal += 1;
        let (keys, salvaged) = match problem {
            Some(problem) => (Err(problem), keys),
            None => (Ok(keys), Map::new()),
        };
        take(Entry { is_of_table: true, salvaged, ..Entry::new(ordinal, Some(row.number), keys) })
    })?;
    Ok(Preamble { columns: header.names, notes, times, ..Preamble::default() })
}

fn problem_of(row: &Row, header: &Header, needed: &[String]) -> Option<String> {
    let is_needed = |index: &&usize| needed.iter().any(|name| are_alike(name, &header.names[**index]));
    let index = *row.errors.iter().find(is_needed)?;
    Some(format!("its cell under {:?} shows the error {}", header.names[index], row.cells[index]))
}

/// The sizes that an archive declares may be false, so this unpacks it.
fn check_size(file: &File) -> Result<(), Error> {
    let limit = FREE_BYTES + MAX_RATIO * file.metadata()?.len();
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let mut total = 0;
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(damaged)?.take(limit + 1 - total);
        total += io::copy(&mut part, &mut io::sink()).map_err(damaged)?;
        if total > limit {
            return refusal(format!("it unpacks to more than the limit of {limit} bytes for a workbook of its size"));
        }
    }
    Ok(())
}

/// The sheet that is named, or else the only visible one whose header has the `needed` names.
fn find_table(workbook: &mut Workbook, needed: &[String], reading: &Reading) -> Result<(String, Header), Error> {
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let shown = sheets.filter(|sheet| reading.split.is_some() || sheet.visible == SheetVisible::Visible);
    let mut names: Vec<_> = shown.map(|sheet| sheet.name.clone()).collect();
    if reading.split.is_none() && names.len() > 1 {
        let suiting: Vec<_> = names.iter().filter(|name| header_of(workbook, name, needed).is_ok()).cloned().collect();
        if !suiting.is_empty() {
            names = suiting;
        }
    }
    let sheet = reading.choose("sheets", &names)?;
    Ok((sheet.clone(), header_of(workbook, sheet, needed)?))
}

fn header_of(workbook: &mut Workbook, sheet: &str, needed: &[String]) -> Result<Header, Error> {
    let mut rows = Vec::new();
    each_row(workbook, sheet, |row| {
        rows.push(row.cells);
        rows.len() < FIRST_ROWS
    })?;
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let record = |cells: &Vec<Value>| {
        let texts = cells.iter().map(|cell| text::json::to_text(cell).into_owned());
        texts.chain(std::iter::repeat(String::new())).take(width).collect::<ByteRecord>()
    };
    Header::among(&Vec::from_iter(rows.iter().map(record)), needed)
}

/// Calls `take` with each row that has text, while it returns true.
fn each_row(workbook: &mut Workbook, sheet: &str, mut take: impl FnMut(Row) -> bool) -> Result<(), Error> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    let mut row = Row::default();
    let mut bytes = 0;
    while let Some(cell) = cells.next_cell().map_err(damaged)? {
        let (number, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
        let value = value_of(cell.get_value());
        if value.as_str().is_some_and(|text| text.trim_ascii().is_empty()) {
            continue;
        }
        if number != row.number {
            let done = std::mem::replace(&mut row, Row { number, ..Row::default() });
            bytes = 0;
            if !done.cells.is_empty() && !take(done) {
                return Ok(());
            }
        }
        bytes += value.as_str().map_or(0, str::len);
        if bytes > MAX_ROW_BYTES || column >= MAX_COLUMNS {
            return refusal(format!(
                "line {number} is above the limit of {MAX_ROW_BYTES} bytes or {MAX_COLUMNS} cells"
            ));
        }
        match cell.get_value() {
            DataRef::DateTime(_) | DataRef::DateTimeIso(_) => row.times.push(column),
            DataRef::Error(_) => row.errors.push(column),
            _ => {}
        }
        row.cells.resize(row.cells.len().max(column + 1), "".into());
        row.cells[column] = value;
    }
    if !row.cells.is_empty() {
        take(row);
    }
    Ok(())
}

fn value_of(cell: &DataRef) -> Value {
    let text = |text: &str| text.replace("\r\n", "\n").into();
    match cell {
        DataRef::Int(number) => (*number).into(),
        DataRef::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => (*number as i64).into(),
        DataRef::Float(number) => (*number).into(),
        DataRef::Bool(flag) => (*flag).into(),
        DataRef::SharedString(shared) => text(shared),
        DataRef::String(own) | DataRef::DateTimeIso(own) | DataRef::DurationIso(own) => text(own),
        DataRef::DateTime(time) => match (time.as_datetime(), time.as_duration()) {
            (_, Some(duration)) if time.is_duration() => duration.to_string().into(),
            (Some(moment), _) if time.as_f64() < 1.0 => moment.time().to_string().into(),
            (Some(moment), _) if moment.time() == NaiveTime::MIN => moment.date().to_string().into(),
            (Some(moment), _) => format!("{moment:?}").into(),
            (None, _) => time.as_f64().into(),
        },
        DataRef::Error(error) => error.to_string().into(),
        DataRef::Empty => "".into(),
    }
}
