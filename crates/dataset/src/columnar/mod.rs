//! The rows of Parquet and Arrow files. They mean what the same objects mean in JSON Lines.

mod features;
mod values;

use std::fs::File;
use std::io::Read;

use arrow_array::RecordBatchReader;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::DataType;
use engine::Error;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Map, Value};

use self::values::Converter;
use crate::entry::{MAX_ROW_BYTES, refusal};
use crate::{Entry, Preamble, Reading};

type Take<'a> = &'a mut dyn FnMut(Entry) -> bool;

/// Few, because each may be as large as a row can be.
const ROWS_AT_ONCE: usize = 16;
/// A column of a row group may unpack to this much, and to so many times its size beyond that.
const FREE_BYTES: i64 = 64 << 20;
const MAX_RATIO: i64 = 1000;

/// Arrow gives each object of a column every key that any has. A chat template would show those, so TRL drops them too.
const OF_CONVERSATIONS: [&str; 6] = ["messages", "conversations", "conversation", "prompt", "completion", "tools"];

fn drop_null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            let is_message = fields.get("role").is_some_and(Value::is_string);
            fields.retain(|key, field| !field.is_null() || is_message && key == "content");
            fields.values_mut().for_each(drop_null_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_null_fields),
        _ => {}
    }
}

fn has_null_field(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(|field| field.is_null() || has_null_field(field)),
        Value::Array(items) => items.iter().any(has_null_field),
        _ => false,
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("it is damaged, or has a feature that runner lacks: {cause}"))
}

pub(crate) fn read_parquet(file: File, reading: &Reading, take: Take) -> Result<Preamble, Error> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(damaged)?;
    for group in builder.metadata().row_groups() {
        // The dictionary's page is there even without rows.
        let of_rows = group.num_rows().max(1).saturating_mul(MAX_ROW_BYTES as i64);
        for column in group.columns() {
            let limit = column.compressed_size().saturating_mul(MAX_RATIO).saturating_add(FREE_BYTES).min(of_rows);
            let bytes = column.uncompressed_size().max(if column.num_values() > group.num_rows() {
                column.num_values()
            } else {
                0
            });
            if bytes > limit {
                return refusal(format!(
                    "the column {} unpacks to {bytes} bytes, above the limit of {limit}",
                    column.column_path()
                ));
            }
        }
    }
    // The reader's own schema has lost the metadata.
    let features = features::of(builder.schema());
    read_batches(builder.with_batch_size(ROWS_AT_ONCE).build().map_err(damaged)?, &features, reading, take)
}

pub(crate) fn read_arrow_file(file: File, reading: &Reading, take: Take) -> Result<Preamble, Error> {
    let reader = FileReader::try_new_buffered(file, None).map_err(damaged)?;
    let features = features::of(&reader.schema());
    read_batches(reader, &features, reading, take)
}

pub(crate) fn read_arrow_stream(input: &mut dyn Read, reading: &Reading, take: Take) -> Result<Preamble, Error> {
    let reader = StreamReader::try_new(input, None).map_err(damaged)?;
    let features = features::of(&reader.schema());
    read_batches(reader, &features, reading, take)
}

fn read_batches(
    reader: impl RecordBatchReader,
    features: &Value,
    reading: &Reading,
    take: Take,
) -> Result<Preamble, Error> {
    reading.refuse_encoding()?;
    reading.refuse_split()?;
    let schema = reader.schema();
    let mut preamble = Preamble::default();
    for (index, field) in schema.fields().iter().enumerate() {
        let name = field.name();
        if schema.index_of(name).ok() != Some(index) {
            return refusal(format!("two columns are called {name:?}; rename one"));
        }
        if matches!(field.data_type(), DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)) {
            preamble.times.insert(name.clone());
        }
        preamble.class_names.extend(features::class_names(&features[name]).map(|names| (name.clone(), names)));
    }
    let mut converter = Converter::default();
    let mut ordinal = 0;
    'rows: for batch in reader {
        let batch = batch.map_err(damaged)?;
        for row in 0..batch.num_rows() {
            converter.begin_row();
            let mut keys = Map::new();
            for (field, column) in schema.fields().iter().zip(batch.columns()) {
                let located =
                    |problem| Error::Input(format!("row {}, column {:?}: {problem}", ordinal + 1, field.name()));
                let mut value = converter.value(column, row).map_err(located)?;
                features::decode(&mut value, &features[field.name()]).map_err(located)?;
                if OF_CONVERSATIONS.contains(&field.name().as_str()) {
                    drop_null_fields(&mut value);
                } else if has_null_field(&value) {
                    preamble.padded.insert(field.name().clone());
                }
                keys.insert(field.name().clone(), value);
            }
            ordinal += 1;
            if !take(Entry::new(ordinal, None, Ok(keys))) {
                break 'rows;
            }
        }
    }
    if converter.has_dropped_values {
        preamble
            .notes
            .push("some cells hold an infinite number or bytes that are not text, and are read as null".into());
    }
    Ok(preamble)
}
