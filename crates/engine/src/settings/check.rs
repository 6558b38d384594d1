//! The ranges of settings, and the combinations that have no meaning.

use decode::EarlyStopping;
use sampler::Stage;

use super::list::{Setting, Settings};
use super::message::Message;
use super::values::Spec;
use crate::Error;

const MAX_BEAMS: f64 = 1024.0;
const MAX_TOP_LOGPROBS: f64 = 1024.0;
const LARGE: f64 = 1e6;
const ANY_COUNT: f64 = 9.3e18;

impl Settings {
    pub(super) fn check_ranges(&self) -> Result<(), Error> {
        let ranges = [
            (Setting::NPredict, self.n_predict as f64, -2.0, ANY_COUNT),
            (Setting::Temp, self.temp, 0.0, LARGE),
            (Setting::Seed, self.seed as f64, -1.0, ANY_COUNT),
            (Setting::TopK, self.top_k as f64, -1.0, ANY_COUNT),
            (Setting::TopP, self.top_p, 0.0, 1.0),
            (Setting::MinP, self.min_p, 0.0, 1.0),
            (Setting::Typical, self.typical, 0.0, 1.0),
            (Setting::TopNSigma, self.top_n_sigma, -1.0, LARGE),
            (Setting::XtcProbability, self.xtc_probability, 0.0, 1.0),
            (Setting::XtcThreshold, self.xtc_threshold, 0.0, 1.0),
            (Setting::Mirostat, self.mirostat.into(), 0.0, 2.0),
            (Setting::MirostatLr, self.mirostat_lr, 0.0, LARGE),
            (Setting::MirostatEnt, self.mirostat_ent, 0.0, LARGE),
            (Setting::RepeatPenalty, self.repeat_penalty, 1.0 / LARGE, LARGE),
            (Setting::RepeatLastN, self.repeat_last_n as f64, -1.0, ANY_COUNT),
            (Setting::PresencePenalty, self.presence_penalty, -LARGE, LARGE),
            (Setting::FrequencyPenalty, self.frequency_penalty, -LARGE, LARGE),
            (Setting::DryMultiplier, self.dry_multiplier, 0.0, LARGE),
            (Setting::DryBase, self.dry_base, 1.0, LARGE),
            (Setting::DryAllowedLength, self.dry_allowed_length as f64, 1.0, ANY_COUNT),
            (Setting::DryPenaltyLastN, self.dry_penalty_last_n as f64, -1.0, ANY_COUNT),
            (Setting::NumBeams, self.num_beams as f64, 1.0, MAX_BEAMS),
            (Setting::NumBeamGroups, self.num_beam_groups as f64, 1.0, MAX_BEAMS),
            (Setting::DiversityPenalty, self.diversity_penalty, 0.0, LARGE),
            (Setting::LengthPenalty, self.length_penalty, -10.0, 10.0),
            (Setting::NumReturnSequences, self.num_return_sequences as f64, 1.0, MAX_BEAMS),
            (Setting::TopLogprobs, self.top_logprobs as f64, 0.0, MAX_TOP_LOGPROBS),
        ];
        for (setting, value, least, most) in ranges {
            if !(least..=most).contains(&value) {
                let range =
                    if most == ANY_COUNT { format!("at least {least}") } else { format!("from {least} to {most}") };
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
