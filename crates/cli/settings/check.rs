//! The ranges of settings, and the combinations that have no meaning.

use anyhow::Result;
use decode::EarlyStopping;
use sampler::Stage;

use super::Settings;
use super::values::Spec;
use crate::exit::usage;

const MAX_BEAMS: f64 = 1024.0;
const LARGE: f64 = 1e6;
const ANY_COUNT: f64 = 9.3e18;

impl Settings {
    pub(super) fn check_ranges(&self) -> Result<()> {
        let ranges = [
            ("n-predict", self.n_predict as f64, -2.0, ANY_COUNT),
            ("temp", self.temp, 0.0, LARGE),
            ("seed", self.seed as f64, -1.0, ANY_COUNT),
            ("top-k", self.top_k as f64, -1.0, ANY_COUNT),
            ("top-p", self.top_p, 0.0, 1.0),
            ("min-p", self.min_p, 0.0, 1.0),
            ("typical", self.typical, 0.0, 1.0),
            ("top-n-sigma", self.top_n_sigma, -1.0, LARGE),
            ("xtc-probability", self.xtc_probability, 0.0, 1.0),
            ("xtc-threshold", self.xtc_threshold, 0.0, 1.0),
            ("mirostat", self.mirostat.into(), 0.0, 2.0),
            ("mirostat-lr", self.mirostat_lr, 0.0, LARGE),
            ("mirostat-ent", self.mirostat_ent, 0.0, LARGE),
            ("repeat-penalty", self.repeat_penalty, 1.0 / LARGE, LARGE),
            ("repeat-last-n", self.repeat_last_n as f64, -1.0, ANY_COUNT),
            ("presence-penalty", self.presence_penalty, -LARGE, LARGE),
            ("frequency-penalty", self.frequency_penalty, -LARGE, LARGE),
            ("dry-multiplier", self.dry_multiplier, 0.0, LARGE),
            ("dry-base", self.dry_base, 1.0, LARGE),
            ("dry-allowed-length", self.dry_allowed_length as f64, 1.0, ANY_COUNT),
            ("dry-penalty-last-n", self.dry_penalty_last_n as f64, -1.0, ANY_COUNT),
            ("num-beams", self.num_beams as f64, 1.0, MAX_BEAMS),
            ("num-beam-groups", self.num_beam_groups as f64, 1.0, MAX_BEAMS),
            ("diversity-penalty", self.diversity_penalty, 0.0, LARGE),
            ("length-penalty", self.length_penalty, -10.0, 10.0),
            ("num-return-sequences", self.num_return_sequences as f64, 1.0, MAX_BEAMS),
        ];
        match ranges.into_iter().find(|&(_, value, least, most)| !(least..=most).contains(&value)) {
            Some((flag, value, least, ANY_COUNT)) => {
                Err(usage(format!("--{flag} is {value}, but must be at least {least}")))
            }
            Some((flag, value, least, most)) => {
                Err(usage(format!("--{flag} is {value}, but must be from {least} to {most}")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn check_combinations(&self) -> Result<()> {
        let (beams, groups) = (self.num_beams > 1, self.num_beam_groups > 1);
        let constraints = [self.json_schema.is_some(), self.regex.is_some(), self.grammar.is_some()];
        let lacks = |stage| !self.samplers.0.contains(&stage);
        let penalised = (self.repeat_penalty, self.presence_penalty, self.frequency_penalty) != (1.0, 0.0, 0.0);
        let conflicts = [
            (self.stop.iter().chain(&self.reverse_prompt).any(String::is_empty), "a stop string cannot be empty"),
            (
                constraints.into_iter().filter(|&given| given).count() > 1,
                "give only one of --json-schema, --regex and --grammar",
            ),
            (!["on", "off", "auto"].contains(&self.reasoning.as_str()), "--reasoning is on, off or auto"),
            (
                self.chat_template_kwargs.as_ref().is_some_and(|given| !given.is_object()),
                "--chat-template-kwargs must be a JSON object",
            ),
            (
                penalised && lacks(Stage::Penalties),
                "the penalties would do nothing, because --samplers leaves out penalties",
            ),
            (self.dry_multiplier > 0.0 && lacks(Stage::Dry), "DRY would do nothing, because --samplers leaves out dry"),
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
                "--num-beams must be a multiple of --num-beam-groups",
            ),
            (
                groups && self.diversity_penalty == 0.0,
                "--num-beam-groups needs a --diversity-penalty above 0, or all groups are the same",
            ),
            (groups && self.temp > 0.0, "--num-beam-groups cannot be combined with sampling; use --temp 0"),
            (!groups && self.diversity_penalty > 0.0, "--diversity-penalty needs --num-beam-groups above 1"),
            (
                self.num_return_sequences > self.num_beams,
                "--num-return-sequences cannot be above --num-beams; for several samples, use a batch with several seeds",
            ),
            (
                !beams && (self.length_penalty != 1.0 || self.early_stopping.0 != EarlyStopping::Heuristic),
                "--length-penalty and --early-stopping need --num-beams above 1",
            ),
        ];
        conflicts.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, why)| Err(usage(why)))
    }
}
