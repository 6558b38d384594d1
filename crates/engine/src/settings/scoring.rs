//! What becomes of the settings for generating when a row scores continuations instead.

use super::list::{PartialSettings, Setting, Settings};
use super::message::Message;
use super::rules::GenerateRules;
use crate::Error;

/// The settings that people would expect to steer the choice. The rest, such as `temp`, plainly have no part in it.
macro_rules! steering {
    ($($variant:ident $name:ident),*) => {
        impl PartialSettings {
            /// These settings, for a row that only scores `continuations` after the same prompt.
            #[must_use]
            pub fn for_scoring(&self, continuations: Vec<String>) -> Self {
                Self {
                    $($name: None,)*
                    continuations: Some(continuations),
                    top_logprobs: Some(0),
                    prompt_logprobs: Some(false),
                    ..self.clone()
                }
            }

            /// Refuses one of them beside continuations.
            pub(super) fn check_allows_scoring(&self) -> Result<(), Error> {
                let defaults = Settings::default();
                $(if self.$name.as_ref().is_some_and(|value| serde_json::json!(value) != serde_json::json!(defaults.$name)) {
                    let name = Setting::$variant.name();
                    let problem = format!("{{{name}}} steers generating, and {{continuations}} only scores; give one of them");
                    return Err(Error::Setting(Message::new(&problem)));
                })*
                Ok(())
            }
        }

        impl Settings {
            /// Puts them back to their defaults, with those that depend on them.
            pub(super) fn forget_steering(&mut self) {
                let defaults = Self::default();
                $(self.$name = defaults.$name;)*
                self.generation_config = GenerateRules::default();
            }
        }
    };
}

steering! {
    JsonSchema json_schema, Regex regex, Grammar grammar, DolaLayers dola_layers, NumBeams num_beams,
    NumBeamGroups num_beam_groups, DiversityPenalty diversity_penalty, LengthPenalty length_penalty,
    EarlyStopping early_stopping, NumReturnSequences num_return_sequences, Stop stop, ReversePrompt reverse_prompt,
    LogitBias logit_bias, RepeatPenalty repeat_penalty, PresencePenalty presence_penalty,
    FrequencyPenalty frequency_penalty, NoRepeatNgramSize no_repeat_ngram_size, DryMultiplier dry_multiplier
}
