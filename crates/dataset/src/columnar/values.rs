//! A cell of an Arrow array, as JSON.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, downcast_dictionary_array, downcast_temporal_array};
use arrow_schema::DataType;
use serde_json::{Map, Value};

use crate::entry::MAX_ROW_BYTES;

/// What a value counts as beside its text; the least that it takes in JSON.
const BYTES_OF_A_VALUE: usize = 2;

#[derive(Default)]
pub(super) struct Converter {
    bytes_of_row: usize,
    pub has_dropped_values: bool,
}

impl Converter {
    pub fn begin_row(&mut self) {
        self.bytes_of_row = 0;
    }

    fn count(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes_of_row += bytes;
        if self.bytes_of_row > MAX_ROW_BYTES {
            Err(format!("the row is above the limit of {MAX_ROW_BYTES} bytes"))
        } else {
            Ok(())
        }
    }

    /// NaN is null, which is what it stands for in pandas.
    pub fn value(&mut self, array: &dyn Array, row: usize) -> Result<Value, String> {
        self.count(BYTES_OF_A_VALUE)?;
        if array.is_null(row) {
            return Ok(Value::Null);
        }
        Ok(match array.data_type() {
            DataType::Null => Value::Null,
            DataType::Boolean => array.as_boolean().value(row).into(),
            DataType::Int8 => array.as_primitive::<Int8Type>().value(row).into(),
            DataType::Int16 => array.as_primitive::<Int16Type>().value(row).into(),
            DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
            DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
            DataType::UInt8 => array.as_primitive::<UInt8Type>().value(row).into(),
            DataType::UInt16 => array.as_primitive::<UInt16Type>().value(row).into(),
            DataType::UInt32 => array.as_primitive::<UInt32Type>().value(row).into(),
            DataType::UInt64 => array.as_primitive::<UInt64Type>().value(row).into(),
            DataType::Float16 => self.float(shortest(array.as_primitive::<Float16Type>().value(row).to_f32())),
            DataType::Float32 => self.float(shortest(array.as_primitive::<Float32Type>().value(row))),
            DataType::Float64 => self.float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal32(..) => array.as_primitive::<Decimal32Type>().value_as_string(row).into(),
            DataType::Decimal64(..) => array.as_primitive::<Decimal64Type>().value_as_string(row).into(),
            DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(row).into(),
            DataType::Decimal256(..) => array.as_primitive::<Decimal256Type>().value_as_string(row).into(),
            DataType::Utf8 => self.text(array.as_string::<i32>().value(row).as_bytes())?,
            DataType::LargeUtf8 => self.text(array.as_string::<i64>().value(row).as_bytes())?,
            DataType::Utf8View => self.text(array.as_string_view().value(row).as_bytes())?,
            DataType::Binary => self.text(array.as_binary::<i32>().value(row))?,
            DataType::LargeBinary => self.text(array.as_binary::<i64>().value(row))?,
            DataType::BinaryView => self.text(array.as_binary_view().value(row))?,
            DataType::FixedSizeBinary(_) => {
                String::from_iter(array.as_fixed_size_binary().value(row).iter().map(|byte| format!("{byte:02x}")))
                    .into()
            }
            DataType::List(_) => self.list(array.as_list::<i32>().value(row))?,
            DataType::LargeList(_) => self.list(array.as_list::<i64>().value(row))?,
            DataType::FixedSizeList(..) => self.list(array.as_fixed_size_list().value(row))?,
            DataType::Struct(fields) => {
                let mut object = Map::new();
                for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                    object.insert(field.name().clone(), self.value(column, row)?);
                }
                object.into()
            }
            DataType::Map(..) => {
                let entries = array.as_map().value(row);
                let mut object = Map::new();
                for index in 0..entries.len() {
                    let key = self.value(entries.column(0), index)?;
                    object.insert(text::json::to_text(&key).into(), self.value(entries.column(1), index)?);
                }
                object.into()
            }
            DataType::Dictionary(..) => downcast_dictionary_array!(
                array => array.key(row).map_or(Ok(Value::Null), |key| self.value(array.values(), key))?,
                _ => Value::Null
            ),
            other => {
                time(array, row).ok_or_else(|| format!("runner cannot read this value of the type {other}"))?.into()
            }
        })
    }

    fn float(&mut self, value: f64) -> Value {
        self.has_dropped_values |= value.is_infinite();
        value.into()
    }

    fn text(&mut self, bytes: &[u8]) -> Result<Value, String> {
        let text = str::from_utf8(bytes).ok();
        self.count(text.map_or(0, str::len))?;
        self.has_dropped_values |= text.is_none();
        Ok(text.into())
    }

    fn list(&mut self, items: ArrayRef) -> Result<Value, String> {
        (0..items.len()).map(|index| self.value(&items, index)).collect()
    }
}

/// 0.1 and not 0.10000000149.
fn shortest(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(f64::NAN)
}

/// In ISO 8601. A time with a zone is given in UTC.
fn time(array: &dyn Array, row: usize) -> Option<String> {
    if let DataType::Duration(unit) = array.data_type() {
        use arrow_schema::TimeUnit::*;
        let duration = match unit {
            Second => array.as_primitive::<DurationSecondType>().value_as_duration(row),
            Millisecond => array.as_primitive::<DurationMillisecondType>().value_as_duration(row),
            Microsecond => array.as_primitive::<DurationMicrosecondType>().value_as_duration(row),
            Nanosecond => array.as_primitive::<DurationNanosecondType>().value_as_duration(row),
        };
        return duration.map(|duration| duration.to_string());
    }
    downcast_temporal_array!(
        array => Some(match array.data_type() {
            DataType::Timestamp(_, zone) => format!("{:?}{}", array.value_as_datetime(row)?, if zone.is_some() { "Z" } else { "" }),
            DataType::Date32 | DataType::Date64 => array.value_as_date(row)?.to_string(),
            _ => array.value_as_time(row)?.to_string(),
        }),
        _ => None
    )
}
