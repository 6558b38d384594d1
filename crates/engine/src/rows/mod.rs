//! From a row to the request that runs, and from what came of it to the record.

pub(crate) mod conversation;
pub(crate) mod estimate;
pub(crate) mod failure;
pub(crate) mod head_result;
pub(crate) mod history;
pub(crate) mod input;
pub(crate) mod json_row;
pub(crate) mod other_names;
pub(crate) mod prepare;
pub(crate) mod prepared;
pub(crate) mod purpose;
pub(crate) mod reading;
pub(crate) mod record;
pub(crate) mod row;
pub(crate) mod tool_text;
pub(crate) mod tools;
pub(crate) mod whole_text;
