//! Finds a checkpoint's family, which knows what its config.json means.

use graph::{Checkpoint, Family};

use crate::Error;
use crate::json::Json;

pub(crate) fn read(json: &Json) -> Result<(&'static Family, Checkpoint), Error> {
    Family::of_checkpoint(&json.fields).map_err(|error| json.error(error))
}

/// A model with towers may keep its token ids and generation settings in `text_config`. This brings them out.
pub(crate) fn with_text_config(mut json: Json) -> Result<Json, Error> {
    for (key, value) in json.section("text_config")?.fields {
        if json.fields.get(&key).is_none_or(serde_json::Value::is_null) {
            json.fields.insert(key, value);
        }
    }
    Ok(json)
}
