//! Translates a JSON schema to the Lark dialect of llguidance.
//!
//! llguidance reads schemas too, but it holds numbers as `f64` and refuses much of what Pydantic writes, so it is given
//! only strings and multiples. Every text that the grammar matches is valid under the schema. The reverse need not
//! hold: properties come in their listed order, for example.

mod lark;
mod number;
mod part;
mod resolve;
mod shape;
mod text;

use serde_json::Value;

use crate::Error;

/// The Lark grammar for JSON that is valid under `schema`.
pub(crate) fn to_lark(schema: &Value) -> Result<String, Error> {
    if !schema.is_object() && !schema.is_boolean() {
        return Err(Error::constraint("a JSON schema must be an object"));
    }
    lark::write(&resolve::resolve(schema)?)
}
