//! Tables whose cells have types. They are written from JSON Lines, once all rows are known.

mod parquet;
mod shape;
mod xlsx;

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};

use engine::Error;
use serde_json::Value;

use self::shape::Shape;
use crate::Format;

fn rows_in(mut lines: &File) -> Result<impl Iterator<Item = Result<Value, Error>>, Error> {
    lines.rewind()?;
    let parse = |line: Vec<u8>| text::json::parse(&line).map_err(std::io::Error::other);
    Ok(BufReader::new(lines).split(b'\n').map(move |line| Ok(parse(line?)?)))
}

/// Each of `columns` has its name, and whether its texts may be dates.
pub(crate) fn write(
    format: Format,
    columns: &[(&str, bool)],
    lines: &File,
    out: &mut (dyn Write + Send),
) -> Result<(), Error> {
    let mut shapes: Vec<_> = columns.iter().map(|&(name, _)| (name.to_owned(), Shape::Null)).collect();
    for row in rows_in(lines)? {
        let row = row?;
        for ((name, shape), (_, has_times)) in shapes.iter_mut().zip(columns) {
            shape.widen(&row[&*name], *has_times);
        }
    }
    match format {
        Format::Xlsx => xlsx::write(&shapes, &mut rows_in(lines)?, out),
        _ => parquet::write(&shapes, &mut rows_in(lines)?, out),
    }
}
