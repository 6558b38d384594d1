//! The values that settings cannot take, and the combinations that have no meaning.

use decode::EarlyStopping;
use sampler::Stage;
use serde_json::{Map, Value};

use super::list::{PartialSettings, Setting, Settings};
use super::values::Spec;
use crate::error::Error;
use crate::message::Message;

impl PartialSettings {
    /// Sets `setting` to a value in JSON, as a row gives it.
    pub fn set(&mut self, setting: Setting, value: &Value) -> Result<(), Error> {
        self.read(setting, value).map_err(|problem| Error::Setting(Message::about_key(setting, format!(": {problem}"))))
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

    /// Refuses a setting that steers generating, beside continuations.
    pub(super) fn check_allows_scoring(&self) -> Result<(), Error> {
        let defaults = Settings::default();
        let mut own = defaults.clone();
        own.overlay(self);
        match Setting::those(|declared| declared.is_steering).find(|&one| own.get(one) != defaults.get(one)) {
            Some(setting) => Err(Error::Setting(
                Message::about(setting, String::new())
                    .and(" steers generating, and {continuations} only scores; give one of them"),
            )),
            None => Ok(()),
        }
    }
}

impl Settings {
    pub(super) fn check_ranges(&self) -> Result<(), Error> {
        for &setting in Setting::ALL {
            let Some((least, most)) = setting.declaration().range else { continue };
            let value = self.get(setting).as_f64().unwrap_or(f64::NAN);
            if !(least..=most).contains(&value) {
                let range = if most == i64::MAX as f64 {
                    format!("at least {least}")
                } else {
                    format!("from {least} to {most}")
                };
                return Err(Error::Setting(Message::about(setting, format!(" is {value}, but must be {range}"))));
            }
        }
        Ok(())
    }

    pub(super) fn check_combinations(&self) -> Result<(), Error> {
        let beams = self.num_beams > 1;
        let groups = self.num_beam_groups > 1;
        let constraints = [self.json_schema.is_some(), self.regex.is_some(), self.grammar.is_some()];
        let lacks = |stage| !self.samplers.value.contains(&stage);
        let penalised = (self.repeat_penalty, self.presence_penalty, self.frequency_penalty) != (1.0, 0.0, 0.0);
        let conflicts = [
            (self.stop.iter().chain(&self.reverse_prompt).any(String::is_empty), "a stop string cannot be empty"),
            (self.continuations.iter().any(String::is_empty), "a continuation cannot be empty"),
            (self.embd_normalize.is_some_and(|norm| norm < -1), "{embd_normalize} must be at least -1"),
            (self.dimensions == Some(0), "{dimensions} must be at least 1"),
            (self.tools.iter().any(|tool| !tool.is_object()), "{tools} must be a list of JSON objects"),
            (
                constraints.into_iter().filter(|&given| given).count() > 1,
                "give only one of {json_schema}, {regex} and {grammar}",
            ),
            (
                self.chat_template_kwargs.as_ref().is_some_and(|given| !given.is_object()),
                "{chat_template_kwargs} must be a JSON object",
            ),
            (
                penalised && lacks(Stage::Penalties),
                "the penalties would do nothing, because {samplers} leaves out penalties",
            ),
            (self.dry_multiplier > 0.0 && lacks(Stage::Dry), "DRY would do nothing, because {samplers} leaves out dry"),
            (
                beams && self.dola_layers.is_some(),
                "DoLa cannot be combined with beams: its contrasts are not log-probabilities that add up",
            ),
            (beams && self.mirostat > 0, "Mirostat cannot be combined with beams: it steers one sequence"),
            (
                beams && !matches!(self.spec, Spec::Auto | Spec::None),
                "speculation cannot be combined with beams: it guesses one sequence",
            ),
            (
                !self.num_beams.is_multiple_of(self.num_beam_groups),
                "{num_beams} must be a multiple of {num_beam_groups}",
            ),
            (
                groups && self.diversity_penalty == 0.0,
                "{num_beam_groups} needs a {diversity_penalty} above 0, or all groups are the same",
            ),
            (groups && self.temp > 0.0, "{num_beam_groups} cannot be combined with sampling; set {temp} to 0"),
            (!groups && self.diversity_penalty > 0.0, "{diversity_penalty} needs {num_beam_groups} above 1"),
            (
                self.num_return_sequences > self.num_beams,
                "{num_return_sequences} cannot be above {num_beams}; for several samples, use a batch with several seeds",
            ),
            (
                !beams && (self.length_penalty != 1.0 || self.early_stopping.value != EarlyStopping::Heuristic),
                "{length_penalty} and {early_stopping} need {num_beams} above 1",
            ),
        ];
        match conflicts.into_iter().find(|(is_found, _)| *is_found) {
            Some((_, why)) => Err(Error::setting(why)),
            None => Ok(()),
        }
    }
}
