//! A path to a value inside a column, such as `answers.text[0]`.

use serde_json::Value;

/// The column that `path` begins with.
pub(crate) fn root_of(path: &str) -> &str {
    path.split(['.', '[']).next().unwrap_or(path)
}

/// Takes what the rest of `path` leads to out of its root's `value`. A negative index counts from the end.
pub(crate) fn take(mut value: &mut Value, path: &str) -> Option<Value> {
    for step in path.split(['.', '[']).skip(1).map(|step| step.trim_end_matches(']').trim_matches(['"', '\''])) {
        // A table's cell holds its JSON as text.
        if let Value::String(cell) = value {
            *value = text::json::parse(cell.as_bytes()).ok()?;
        }
        value = match value {
            Value::Object(keys) => keys.get_mut(step)?,
            Value::Array(items) => {
                let index: isize = step.parse().ok()?;
                let index = if index < 0 { items.len().checked_add_signed(index)? } else { index as usize };
                items.get_mut(index)?
            }
            _ => return None,
        };
    }
    Some(value.take())
}
