//! Writes rows as an Excel workbook. A text is stored as one, so no spreadsheet takes it for a formula.

use std::io::{self, Write};

use chrono::Datelike;
use engine::Error;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, Worksheet, XlsxError};
use serde_json::Value;

use super::shape::{Shape, is_small, time_in};

/// A workbook keeps no finer time.
const MILLISECONDS_END: usize = "2024-02-01T03:04:05.678".len();

pub(super) fn write(
    columns: &[(String, Shape)],
    rows: &mut dyn Iterator<Item = Result<Value, Error>>,
    out: &mut (dyn Write + Send),
) -> Result<(), Error> {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet_with_constant_memory().map_err(io::Error::other)?;
    for (column, (name, _)) in (0..).zip(columns) {
        sheet.write_string(0, column, name).map_err(io::Error::other)?;
    }
    for (number, row) in (1..).zip(rows) {
        let row = row?;
        for (column, (name, shape)) in (0..).zip(columns) {
            let failure =
                |cause| Error::Input(format!("row {number}, column {name:?} does not fit in a workbook: {cause}"));
            write_cell(sheet, number, column, &row[name], shape).map_err(failure)?;
        }
    }
    Ok(workbook.save_to_writer(out).map_err(io::Error::other)?)
}

fn write_cell(sheet: &mut Worksheet, row: u32, column: u16, value: &Value, shape: &Shape) -> Result<(), XlsxError> {
    // A workbook has neither time zones nor earlier years.
    let is_time = matches!(shape, Shape::Date | Shape::Time { is_utc: false });
    match value {
        Value::Null => return Ok(()),
        Value::Bool(flag) => sheet.write_boolean(row, column, *flag),
        Value::Number(number) if number.is_f64() || number.as_i64().is_some_and(is_small) => {
            sheet.write_number(row, column, number.as_f64().unwrap_or_default())
        }
        Value::String(text) if is_time && time_in(value).is_some_and(|time| (1901..=9999).contains(&time.year())) => {
            let form = if *shape == Shape::Date { "yyyy-mm-dd" } else { "yyyy-mm-dd hh:mm:ss" };
            sheet.write_datetime_with_format(
                row,
                column,
                ExcelDateTime::parse_from_str(text.get(..MILLISECONDS_END).unwrap_or(text))?,
                &Format::new().set_num_format(form),
            )
        }
        other => sheet.write_string(row, column, text::json::to_text(other)),
    }
    .map(drop)
}
