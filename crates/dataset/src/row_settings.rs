//! The settings that a row gives under its key `settings`, where none can be taken for data.

use engine::{Error, JsonRow};
use serde_json::{Map, Value};

use crate::entry::{SETTINGS, refusal};

/// Whether what `row` has `given` under that key is meant for runner. In a record, it only tells of an earlier run.
pub(crate) fn holds_settings(given: &Value, row: &Map<String, Value>) -> bool {
    let is_record = row.contains_key("finish_reason") && given.get("model").is_some();
    !is_record && given.as_object().is_some_and(|given| given.keys().any(|key| JsonRow::is_setting_key(key)))
}

/// Puts the settings that are `given` among a row's `keys`.
pub(crate) fn add(given: Value, keys: &mut Map<String, Value>) -> Result<(), Error> {
    let Value::Object(settings) = given else { return Ok(()) };
    for (key, value) in settings.into_iter().filter(|(_, value)| !value.is_null()) {
        if !JsonRow::is_setting_key(&key) {
            return refusal(format!("the key {key:?} under {SETTINGS} is not a setting"));
        }
        if keys.insert(key.clone(), value).is_some_and(|other| !other.is_null()) {
            return refusal(format!("{key} is given twice, once under {SETTINGS}"));
        }
    }
    Ok(())
}
