//! The one place where settings are laid over each other, for flags, rows and check cases alike.

use std::fmt;

use gguf::Metadata;
use serde_json::{Map, Value, json};

use super::list::{PartialSettings, Setting, Settings};
use super::preset;
use super::rules::GenerateRules;
use super::values::Spec;
use crate::error::Error;

/// Where the value of a setting comes from; the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Origin {
    /// [`Settings::default`].
    Default,
    /// The `general.sampling` keys of the model's file.
    ModelFile,
    /// The preset, which takes the place of those keys.
    Preset,
    /// Another setting: beams are greedy, and giving `lookahead` chooses that kind of speculation.
    Implied,
    /// An environment variable.
    Environment,
    /// What the engine was loaded with, such as a flag.
    Caller,
    /// The row itself.
    Row,
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Default => "the default",
            Self::ModelFile => "the model's file",
            Self::Preset => "the preset",
            Self::Implied => "another setting",
            Self::Environment => "the environment",
            Self::Caller => "the caller",
            Self::Row => "the row",
        })
    }
}

#[derive(Clone, Debug)]
struct Layer {
    origin: Origin,
    settings: PartialSettings,
}

/// All that lies under a row's own settings.
#[derive(Clone, Debug, Default)]
pub struct SettingLayers {
    given: Vec<Layer>,
    /// As JSON, because a value that is wrong matters only if nothing outranks it.
    in_file: Vec<(Setting, Value)>,
    generation_config: Map<String, Value>,
}

impl From<PartialSettings> for SettingLayers {
    fn from(settings: PartialSettings) -> Self {
        Self::default().with(Origin::Caller, settings)
    }
}

impl SettingLayers {
    /// Adds a layer.
    #[must_use]
    pub fn with(mut self, origin: Origin, settings: PartialSettings) -> Self {
        self.given.push(Layer { origin, settings });
        self.given.sort_by_key(|layer| layer.origin);
        self
    }

    /// Takes the defaults that a model's file stores.
    pub(crate) fn read_model(&mut self, metadata: &Metadata) -> Result<(), Error> {
        for (key, value) in metadata.iter() {
            let Some(name) = key.strip_prefix("general.sampling.") else { continue };
            let Some(setting) = Setting::those(|declared| declared.in_gguf == Some(name)).next() else { continue };
            let as_json = match value {
                gguf::Value::String(text) => json!(text),
                other => other.to_string().parse().map_err(|_| Error::Input(format!("{key} is {value}")))?,
            };
            self.in_file.push((setting, as_json));
        }
        if let Some(text) = metadata.get::<&str>(gguf::names::GENERATION_CONFIG)? {
            let damaged = |error| Error::Input(format!("the generation_config in the file is damaged: {error}"));
            self.generation_config = serde_json::from_str(text).map_err(damaged)?;
        } else {
            // llama.cpp's converter keeps only these, and not whether the model samples.
            for (setting, value) in &self.in_file {
                if let Some(field) = setting.declaration().in_transformers {
                    self.generation_config.insert(field.into(), value.clone());
                }
            }
        }
        self.generation_config.retain(|_, value| !value.is_null());
        Ok(())
    }

    /// What the layers that were added give, without the model's and the preset's.
    pub fn given(&self) -> PartialSettings {
        let mut given = PartialSettings::default();
        for layer in &self.given {
            given.overlay(&layer.settings);
        }
        given
    }

    /// Checks each value by itself. Rows may yet complete what the layers leave open.
    pub fn check_ranges(&self) -> Result<(), Error> {
        let mut settings = Settings::default();
        settings.overlay(&self.given());
        settings.check_ranges()
    }

    /// The checked settings for a row that has these of its own.
    pub fn resolve(&self, row: &PartialSettings) -> Result<Settings, Error> {
        let (mut layers, mut generation_config) = self.layers(row)?;
        // Continuations replace a weaker layer's way of generating.
        if let Some(giving) = layers.iter().rposition(|layer| layer.settings.has(Setting::Continuations))
            && layers[giving].settings.continuations.as_ref().is_some_and(|list| !list.is_empty())
        {
            layers[giving..].iter().try_for_each(|layer| layer.settings.check_allows_scoring())?;
            for layer in &mut layers[..giving] {
                layer.settings.forget_steering();
            }
            generation_config = GenerateRules::default();
        }
        let mut settings = Settings { generation_config, ..Settings::default() };
        for layer in &layers {
            // A constraint replaces a weaker layer's, whatever their kinds.
            if Setting::CONSTRAINTS.into_iter().any(|constraint| layer.settings.has(constraint)) {
                settings.json_schema = None;
                settings.regex = None;
                settings.grammar = None;
            }
            settings.overlay(&layer.settings);
        }
        settings.check_ranges()?;
        settings.check_combinations()?;
        Ok(settings)
    }

    /// Whether the caller has given `setting`.
    pub(crate) fn is_callers(&self, setting: Setting) -> bool {
        self.given.iter().any(|layer| layer.origin == Origin::Caller && layer.settings.has(setting))
    }

    /// Where the value of `setting` comes from, when no row gives one.
    pub fn origin(&self, setting: Setting) -> Origin {
        let layers = self.layers(&PartialSettings::default()).map_or_else(|_| self.given.clone(), |(layers, _)| layers);
        layers.iter().rfind(|layer| layer.settings.has(setting)).map_or(Origin::Default, |layer| layer.origin)
    }

    /// Every layer for this row, the weakest first, and the preset's rules.
    fn layers(&self, row: &PartialSettings) -> Result<(Vec<Layer>, GenerateRules), Error> {
        let mut layers = self.given.clone();
        layers.push(Layer { origin: Origin::Row, settings: row.clone() });
        let mut chosen = self.given();
        chosen.overlay(row);

        let mut implied = PartialSettings::default();
        let mut rules = GenerateRules::default();
        if chosen.preset.flatten().is_some() {
            let (settings, its_rules) = preset::settings(&self.generation_config, &chosen)?;
            layers.push(Layer { origin: Origin::Preset, settings });
            rules = its_rules;
        } else {
            layers.push(Layer { origin: Origin::ModelFile, settings: self.stored_beside(&chosen)? });
            if chosen.num_beams > Some(1) {
                implied.temp = Some(0.0);
            }
        }
        if chosen.has(Setting::Lookahead) {
            implied.spec = Some(Spec::Lookahead);
        }
        layers.push(Layer { origin: Origin::Implied, settings: implied });
        layers.sort_by_key(|layer| layer.origin);
        Ok((layers, rules))
    }

    fn stored_beside(&self, chosen: &PartialSettings) -> Result<PartialSettings, Error> {
        let mut stored = PartialSettings::default();
        for (setting, value) in self.in_file.iter().filter(|(setting, _)| !chosen.has(*setting)) {
            stored.set(*setting, value)?;
        }
        Ok(stored)
    }
}
