//! The fields of transformers' `GenerationConfig` that no setting stands for.

use graph::Token;
use sampler::{Forced, SourcePenalties};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// A list of tokens, or its only one.
fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Token>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    serde_json::from_value(if value.is_array() { value } else { vec![value].into() }).map_err(D::Error::custom)
}

/// They keep their own names in a record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GenerateRules {
    /// These two count the prompt, or the decoder's start token.
    pub max_length: Option<usize>,
    pub min_length: Option<usize>,
    pub encoder_repetition_penalty: Option<f32>,
    pub encoder_no_repeat_ngram_size: Option<usize>,
    pub forced_bos_token_id: Option<u32>,
    #[serde(deserialize_with = "one_or_many")]
    pub forced_eos_token_id: Vec<u32>,
    pub suppress_tokens: Vec<u32>,
    pub bad_words_ids: Vec<Vec<u32>>,
    pub sequence_bias: Vec<(Vec<u32>, f32)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub renormalize_logits: bool,
}

impl GenerateRules {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds all but `max_length` to `sampling`. The decoder has `start` tokens before an output of up to `max_tokens`.
    pub fn apply(&self, sampling: &mut sampler::Settings, prompt: &[Token], start: usize, max_tokens: usize) {
        sampling.min_new_tokens = sampling.min_new_tokens.max(self.min_length.unwrap_or(0).saturating_sub(start));
        if self.encoder_repetition_penalty.is_some() || self.encoder_no_repeat_ngram_size.is_some() {
            sampling.source_penalties = Some(SourcePenalties {
                source: prompt.into(),
                reward: self.encoder_repetition_penalty.unwrap_or(1.0),
                no_repeat_ngram: self.encoder_no_repeat_ngram_size.unwrap_or(0),
            });
        }
        sampling.renormalize = self.renormalize_logits;
        // A first token that is forced already is the same one, or the language that the row asks for.
        if let Some(token) = self.forced_bos_token_id.filter(|_| start == 1 && sampling.forced.is_empty()) {
            sampling.forced.push(Forced { position: 0, tokens: vec![token] });
        }
        if !self.forced_eos_token_id.is_empty() && max_tokens > 0 {
            sampling.forced.push(Forced { position: max_tokens - 1, tokens: self.forced_eos_token_id.clone() });
        }
        let is_end_token = |word: &[u32]| matches!(word, [token] if sampling.end_tokens.contains(token));
        let bad_words = self.bad_words_ids.iter().filter(|word| !is_end_token(word)).cloned();
        let banned = bad_words.chain(self.suppress_tokens.iter().map(|&token| vec![token]));
        sampling.sequence_bias = banned.map(|tokens| (tokens, f32::NEG_INFINITY)).collect();
        sampling.sequence_bias.extend(self.sequence_bias.iter().cloned());
    }
}
