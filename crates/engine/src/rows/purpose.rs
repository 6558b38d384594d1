//! What a row gets from its model: text, an embedding, labels or entities.

use graph::{Model, Purpose};

use crate::error::Error;
use crate::loading::loaded::Loaded;
use crate::message::Message;
use crate::rows::row::Row;
use crate::settings::list::{Setting, Settings};

fn result_of(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Generate => "text",
        Purpose::Embed => "an embedding",
        Purpose::Tag => "entities",
        _ => "labels",
    }
}

impl Loaded {
    /// That of `row`, which has these `settings` and this `model`. What it cannot use of its settings is refused.
    pub fn purpose(&self, row: &Row, settings: &Settings, model: &Model) -> Result<Purpose, Error> {
        let Some(purpose) = settings.embedding.then_some(Purpose::Embed).or(model.purpose()) else {
            return Err(Error::Refused(Message::new(
                "this model is an encoder without a head, and transformers would give it a random one; give an adapter \
                 that has one with {lora}, or ask for {embedding}",
            )));
        };
        let model_is = || match settings.embedding {
            true => Message::new("{embedding} is set"),
            false => Message::plain(format!("this model is {}", purpose.noun())),
        };
        if let Some(wanted) = row.purpose.filter(|&wanted| wanted != purpose) {
            let problem = format!(", so it gives {} and not {}", result_of(purpose), result_of(wanted));
            let advice = if wanted == Purpose::Embed { "; {embedding} gets one from any model" } else { "" };
            return Err(Error::Refused(model_is().and_plain(problem).and(advice)).of_key("model"));
        }
        // The caller's settings may be meant for rows with other adapters.
        let has_callers = row.adapters.is_none() && !self.capacity.is_shared;
        let is_given = |setting: Setting| row.settings.has(setting) || has_callers && self.settings.is_callers(setting);
        let is_idle = |&setting: &Setting| {
            is_given(setting) && !setting.serves(purpose) && settings.get(setting) != Settings::default().get(setting)
        };
        match Setting::ALL.iter().copied().find(is_idle) {
            Some(setting) => {
                let problem =
                    model_is().and_plain(format!(", so it gives {}, and has no use for ", result_of(purpose)));
                Err(Error::Setting(problem.and_setting(setting)))
            }
            None => Ok(purpose),
        }
    }
}
