//! From checked settings to what the libraries take.

use decode::{Beams, Speculation};
use sampler::{Dry, Grammar, Mirostat};
use text::{Stop, TextOptions};

use super::list::Settings;
use super::values::Spec;

/// Negative numbers mean no limit.
fn limit(number: i64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}

impl Settings {
    /// Whether the prompt is wrapped in the chat template.
    pub fn is_chat(&self) -> bool {
        let names_template = self.chat_template.is_some() || self.chat_template_kwargs.is_some();
        self.chat || self.system_prompt.is_some() || names_template || !self.tools.is_empty()
    }

    pub(crate) fn max_tokens(&self) -> usize {
        limit(self.n_predict)
    }

    pub(crate) fn text_options(&self, strip_space: bool) -> TextOptions {
        let before = self.stop.iter().map(|text| Stop { text: text.clone(), printed: false });
        let after = self.reverse_prompt.iter().map(|text| Stop { text: text.clone(), printed: true });
        TextOptions { stops: before.chain(after).collect(), special: self.special, strip_space }
    }

    pub(crate) fn beams(&self) -> Option<Beams> {
        (self.num_beams > 1).then_some(Beams {
            count: self.num_beams,
            groups: self.num_beam_groups,
            diversity_penalty: self.diversity_penalty as f32,
            length_penalty: self.length_penalty as f32,
            early_stopping: self.early_stopping.value,
            returned: self.num_return_sequences,
        })
    }

    pub(crate) fn speculation(&self) -> Speculation {
        let [window, ngram, candidates] = self.lookahead.value;
        match self.spec {
            Spec::Auto => Speculation::Auto,
            Spec::None => Speculation::None,
            Spec::Lookup => Speculation::Lookup,
            Spec::Lookahead => Speculation::Lookahead { window, ngram, candidates },
            Spec::Draft => Speculation::DraftModel,
        }
    }

    pub(crate) fn sampling(&self) -> sampler::Settings {
        let mut sampling = sampler::Settings::default();
        sampling.end_tokens = self.eos_token.as_slice().into();
        sampling.stages = self.samplers.value.clone();
        sampling.temperature = self.temp as f32;
        sampling.seed = self.seed as u64;
        sampling.truncation.top_k = self.top_k.max(0) as usize;
        sampling.truncation.top_p = self.top_p as f32;
        sampling.truncation.min_p = self.min_p as f32;
        sampling.truncation.typical = self.typical as f32;
        sampling.truncation.top_n_sigma = self.top_n_sigma as f32;
        sampling.truncation.xtc_probability = self.xtc_probability as f32;
        sampling.truncation.xtc_threshold = self.xtc_threshold as f32;
        sampling.truncation.keep_ties = self.preset.is_some();
        sampling.mirostat = (self.mirostat > 0).then_some(Mirostat {
            version: self.mirostat,
            target: self.mirostat_ent as f32,
            learning_rate: self.mirostat_lr as f32,
        });
        sampling.repeat_penalty = self.repeat_penalty as f32;
        sampling.presence_penalty = self.presence_penalty as f32;
        sampling.frequency_penalty = self.frequency_penalty as f32;
        sampling.penalty_window = limit(self.repeat_last_n);
        sampling.dry = (self.dry_multiplier > 0.0).then(|| Dry {
            multiplier: self.dry_multiplier as f32,
            base: self.dry_base as f32,
            allowed_length: self.dry_allowed_length,
            window: limit(self.dry_penalty_last_n),
            breakers: self.dry_sequence_breaker.iter().filter(|breaker| *breaker != "none").cloned().collect(),
        });
        sampling.logit_bias = self.logit_bias.iter().map(|bias| bias.value).collect();
        sampling.no_repeat_ngram = self.no_repeat_ngram_size;
        sampling.min_new_tokens = if self.ignore_eos { usize::MAX } else { self.min_new_tokens };
        sampling
    }

    pub(crate) fn grammar(&self) -> Option<Grammar> {
        let schema = self.json_schema.clone().map(Grammar::JsonSchema);
        schema.or(self.regex.clone().map(Grammar::Regex)).or(self.grammar.clone().map(Grammar::Gbnf))
    }
}
