//! Translates a JSON schema to the Lark dialect of llguidance.
//!
//! llguidance's own compiler does not take this one's place. It rounds integers to `f64`, refuses `uniqueItems`, `propertyNames`
//! and patterns that look ahead, all of which Pydantic writes, and writes only JSON, where calls need other syntaxes. It is given
//! only strings and multiples. Every text that the grammar matches is valid under the schema. The reverse need not
//! hold: properties come in their listed order, for example.

mod lark;
mod number;
mod part;
mod raw_text;
mod resolve;
mod shape;
mod text;

use serde_json::Value;

use crate::Error;
use crate::spelling::{Controls, Syntax};

/// The Lark grammar for JSON that is valid under `schema`.
pub(crate) fn to_lark(schema: &Value) -> Result<String, Error> {
    if !schema.is_object() && !schema.is_boolean() {
        return Err(Error::constraint("a JSON schema must be an object"));
    }
    lark::write(&resolve::resolve(schema)?, &Syntax::Json, &Controls::default())
}

/// The same for the arguments of a call, which are an object in this `syntax`.
pub(crate) fn arguments_to_lark(schema: &Value, syntax: &Syntax, controls: &Controls) -> Result<String, Error> {
    lark::write(&resolve::resolve(schema)?, syntax, controls)
}
