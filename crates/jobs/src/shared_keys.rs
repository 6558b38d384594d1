//! Keys that a program gives once for all rows.

use std::path::{Path, PathBuf};

use engine::{Access, Engine, Error, JsonRow, Origin, PartialSettings, Purpose, Row, Scaled, SettingLayers};
use serde_json::{Map, Value};

use crate::errors::Result;
use crate::{labels, texts};

pub(crate) struct SharedKeys {
    /// Under their names.
    settings: Map<String, Value>,
    pub adapters: Option<Vec<Scaled<PathBuf>>>,
    pub labels: Vec<String>,
}

impl SharedKeys {
    /// Unlike a row's, each of the `keys` must be a setting or `lora`.
    pub fn new(mut keys: Map<String, Value>, labels: Vec<String>, access: &Access) -> Result<Self> {
        if !labels.is_empty() {
            labels::check(&labels)?;
        }
        let wrong_usage = |error: Error| Error::Argument(error.to_string());
        if keys.insert("prompt".into(), "".into()).is_some() || keys.contains_key("messages") {
            return Err(Error::Argument("prompt and messages belong to a row, and are no settings".into()));
        }
        let JsonRow { mut settings, adapters, files, meta, head_keys, .. } = JsonRow::new(keys).map_err(wrong_usage)?;
        if let Some((key, _)) = meta.iter().find(|(key, value)| !value.is_null() && !head_keys.contains_key(*key)) {
            return Err(Error::Argument(format!("{key:?} is not a setting")));
        }
        settings.extend(head_keys);
        for (setting, path) in files {
            let Some(path) = path.as_str().map(Path::new).filter(|_| !settings.contains_key(setting.name())) else {
                return Err(Error::Argument(format!(
                    "{0}_file must be a path, and cannot stand beside {0}",
                    setting.name()
                )));
            };
            settings.insert(
                setting.name().into(),
                texts::setting_from_text(setting, &texts::read_text(path, access)?, path)?,
            );
        }
        Ok(Self { settings, adapters, labels })
    }

    pub fn laid_over(&self, layers: &SettingLayers) -> Result<SettingLayers> {
        let own = PartialSettings::from_json(&self.settings)?;
        let layers = layers.clone().with(Origin::Caller, own);
        layers.check_ranges()?;
        if !self.labels.is_empty() && layers.given().continuations.is_some() {
            return Err(Error::setting("give only one of {labels} and {continuations}"));
        }
        Ok(layers)
    }

    /// Gives `row` those that it lacks.
    pub fn complete(&self, row: &mut JsonRow) {
        for (name, value) in &self.settings {
            if row.files.iter().all(|(setting, _)| setting.name() != name) {
                row.settings.entry(name).or_insert_with(|| value.clone());
            }
        }
        row.adapters = row.adapters.take().or_else(|| self.adapters.clone());
    }

    /// Has a generator choose among the labels.
    pub fn offer_labels(&self, row: &mut Row, engine: &Engine) -> Result<()> {
        match self.labels.first().map(|_| engine.purpose_of(row)).transpose()? {
            None | Some(Purpose::Classify) => {}
            Some(Purpose::Generate) => _ = row.settings.continuations.get_or_insert_with(|| self.labels.clone()),
            Some(_) => return Err(Error::setting("{labels} is for a text generator or a classifier of texts")),
        }
        Ok(())
    }
}
