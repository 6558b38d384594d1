//! Writes rows as Parquet.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::types::Date32Type;
use arrow_array::{
    ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, StructArray,
    TimestampMicrosecondArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;
use engine::Error;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

use super::shape::{Shape, time_in};

const ROWS_AT_ONCE: usize = 64;
/// A row group stays in memory until it is this large.
const GROUP_BYTES: usize = 16 << 20;

pub(super) fn write(
    columns: &[(String, Shape)],
    rows: &mut dyn Iterator<Item = Result<Value, Error>>,
    out: &mut (dyn Write + Send),
) -> Result<(), Error> {
    let batch = |rows: &[Value]| RecordBatch::from(objects(columns, &Vec::from_iter(rows)));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(out, batch(&[]).schema(), Some(properties)).map_err(io::Error::other)?;
    loop {
        let some = rows.take(ROWS_AT_ONCE).collect::<Result<Vec<_>, _>>()?;
        if some.is_empty() {
            return Ok(writer.close().map(drop).map_err(io::Error::other)?);
        }
        writer.write(&batch(&some)).map_err(io::Error::other)?;
        if writer.memory_size() > GROUP_BYTES {
            writer.flush().map_err(io::Error::other)?;
        }
    }
}

fn objects(fields: &[(String, Shape)], values: &[&Value]) -> StructArray {
    let column = |(name, shape): &(String, Shape)| {
        let array = array(shape, &Vec::from_iter(values.iter().map(|value| &value[name])));
        (Field::new(name, array.data_type().clone(), true), array)
    };
    let (fields, arrays): (Vec<_>, _) = fields.iter().map(column).unzip();
    let nulls = NullBuffer::from_iter(values.iter().map(|value| value.is_object()));
    StructArray::new(fields.into(), arrays, Some(nulls))
}

fn array(shape: &Shape, values: &[&Value]) -> ArrayRef {
    let each = values.iter().copied();
    match shape {
        Shape::Bool => Arc::new(BooleanArray::from_iter(each.map(Value::as_bool))),
        Shape::Integer { .. } => Arc::new(Int64Array::from_iter(each.map(Value::as_i64))),
        Shape::Float => Arc::new(Float64Array::from_iter(each.map(Value::as_f64))),
        Shape::Date => Arc::new(Date32Array::from_iter(
            each.map(|value| Some(Date32Type::from_naive_date(time_in(value)?.date()))),
        )),
        Shape::Time { is_utc } => {
            let times = TimestampMicrosecondArray::from_iter(
                each.map(|value| Some(time_in(value)?.and_utc().timestamp_micros())),
            );
            Arc::new(times.with_timezone_opt(is_utc.then_some("UTC")))
        }
        Shape::List(inner) => {
            let items = array(inner, &Vec::from_iter(each.clone().filter_map(Value::as_array).flatten()));
            let offsets = OffsetBuffer::from_lengths(each.clone().map(|value| value.as_array().map_or(0, Vec::len)));
            let field = Field::new_list_field(items.data_type().clone(), true);
            Arc::new(ListArray::new(field.into(), offsets, items, Some(each.map(Value::is_array).collect())))
        }
        // Parquet has no type for an object without keys.
        Shape::Object(fields) if !fields.is_empty() => Arc::new(objects(fields, values)),
        _ => Arc::new(StringArray::from_iter(each.map(|value| (!value.is_null()).then(|| text::json::to_text(value))))),
    }
}
