//! A record as a line of a table, or as JSON with only some of its fields.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;

use engine::Error;
use serde_json::{Map, Value};

use crate::entry::{find_column, refusal};
use crate::{Format, typed};

enum Source {
    /// A JSON pointer into the record.
    Record(String),
    /// A column or a key of the input.
    Input(String),
}

/// Which values an output has, and in what form.
pub struct View {
    fields: Vec<(String, Source)>,
    format: Format,
}

impl View {
    /// The input's `columns`, and then the record's fields `added`. A column with the name of one of those gets `input_`
    /// before it.
    pub fn beside_input(format: Format, columns: &[String], added: &[&str]) -> Self {
        let mut fields = Vec::new();
        for column in columns {
            let mut name = column.clone();
            while added.contains(&name.as_str()) || name != *column && columns.contains(&name) {
                name.insert_str(0, "input_");
            }
            fields.push((name, Source::Input(column.clone())));
        }
        fields.extend(added.iter().map(|&name| (name.into(), Source::Record(format!("/{name}")))));
        Self { fields, format }
    }

    /// Only `names`: fields that the record `blank` has, such as `text` or `timings.decode_ms`, and columns of the input,
    /// which may have `meta.` before them. `columns` is `None` if they are not known yet.
    pub fn of_fields(
        format: Format,
        names: &[String],
        blank: &Value,
        columns: Option<&[String]>,
    ) -> Result<Self, Error> {
        let mut fields = Vec::new();
        for name in names.iter().map(|name| name.trim()) {
            let pointer = format!("/{}", name.replace('.', "/"));
            // Nothing is known of the inside of a field that is empty so far.
            let outer = blank.get(name.split('.').next().unwrap_or(name)).filter(|_| !name.starts_with("meta."));
            let is_open = |outer: &Value| outer.as_object().is_none_or(Map::is_empty);
            let column = name.strip_prefix("meta.").unwrap_or(name);
            let source = match columns.map(|columns| find_column(columns, column)).transpose().map_err(Error::Input)? {
                _ if blank.pointer(&pointer).is_some() || outer.is_some_and(is_open) => Source::Record(pointer),
                None => Source::Input(column.into()),
                Some(Some(found)) => Source::Input(found.clone()),
                Some(None) => {
                    let known: Vec<_> = blank.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
                    let known = known.join(", ");
                    return refusal(format!("{name:?} is neither a column of the input nor one of the fields {known}"));
                }
            };
            fields.push((name.into(), source));
        }
        Ok(Self { fields, format })
    }

    /// What comes before the first line.
    pub fn header(&self) -> Vec<u8> {
        let names = self.fields.iter().map(|(name, _)| name.clone());
        self.format.delimiter().map_or(Vec::new(), |delimiter| table_line(names, delimiter))
    }

    /// Writes a [typed](Format::is_typed) table from a file of its `lines`. `times` are the input's columns of dates.
    pub fn write_typed(
        &self,
        lines: &File,
        times: &BTreeSet<String>,
        out: &mut (dyn Write + Send),
    ) -> Result<(), Error> {
        let mut columns: Vec<(&str, bool)> = Vec::new();
        for (name, source) in &self.fields {
            if columns.iter().all(|(other, _)| other != name) {
                columns.push((name, matches!(source, Source::Input(column) if times.contains(column))));
            }
        }
        typed::write(self.format, &columns, lines, out)
    }

    /// The line for `record`, whose row had these `keys`. For a typed table it is JSON.
    pub fn line(&self, record: &Value, keys: Option<&Map<String, Value>>) -> Vec<u8> {
        let values = self.fields.iter().map(|(name, source)| {
            let value = match source {
                Source::Record(pointer) => record.pointer(pointer),
                Source::Input(column) => keys.and_then(|keys| keys.get(column)),
            };
            (name.clone(), value.cloned().unwrap_or_default())
        });
        match self.format.delimiter() {
            Some(delimiter) => table_line(values.map(|(_, value)| cell(value)), delimiter),
            None => (text::json::to_string(&Value::Object(values.collect())) + "\n").into(),
        }
    }
}

fn cell(value: Value) -> String {
    if value.is_null() { String::new() } else { text::json::to_text(&value).into() }
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
fn defused(cell: String) -> String {
    let is_number = cell.parse::<f64>().is_ok() && cell.ends_with(|last: char| last.is_ascii_digit());
    let is_formula = cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !is_number { format!("'{cell}") } else { cell }
}

fn table_line(cells: impl Iterator<Item = String>, delimiter: u8) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    writer.write_record(cells.map(defused)).expect("writing to memory cannot fail");
    writer.into_inner().expect("writing to memory cannot fail")
}
