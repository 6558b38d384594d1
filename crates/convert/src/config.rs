//! Finds a checkpoint's family, which knows what its config.json means.

use graph::{Checkpoint, Family};

use crate::Error;
use crate::json::Json;

pub(crate) fn read(json: &Json) -> Result<(&'static Family, Checkpoint), Error> {
    let model_type = json.require("model_type")?;
    let Some(family) = Family::of_model_type(model_type) else {
        let known: Vec<_> = Family::all().iter().flat_map(Family::model_types).copied().collect();
        let known = known.join(", ");
        return Err(json.error(format!("the architecture {model_type:?} is not supported; runner converts {known}")));
    };
    let checkpoint = family.read_config(&json.view()).map_err(|error| json.error(error))?;
    Ok((family, checkpoint))
}
