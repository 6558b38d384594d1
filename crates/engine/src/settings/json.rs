//! Settings from JSON.

use serde_json::{Map, Value};

use super::list::{PartialSettings, Setting};
use super::message::Message;
use crate::Error;

impl PartialSettings {
    /// Sets `setting` to a value in JSON, as a row gives it.
    pub fn set(&mut self, setting: Setting, value: &Value) -> Result<(), Error> {
        self.parse(setting, value).map_err(|error| Error::Setting(Message::about_key(setting, format!(": {error}"))))
    }

    /// The settings in an object, all of whose keys must stand for one.
    pub fn from_json(entries: &Map<String, Value>) -> Result<Self, Error> {
        let mut settings = Self::default();
        for (key, value) in entries {
            let setting = Setting::from_key(key).ok_or_else(|| Error::Argument(format!("{key:?} is not a setting")))?;
            settings.set(setting, value)?;
        }
        Ok(settings)
    }
}
