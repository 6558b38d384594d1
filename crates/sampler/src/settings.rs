//! What a sampler is told.

use serde::{Deserialize, Serialize};

use crate::Token;

/// One step between the logits and the draw, under llama.cpp's name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    Penalties,
    Dry,
    TopNSigma,
    TopK,
    #[serde(rename = "typ_p", alias = "typical", alias = "typical_p", alias = "typ")]
    Typical,
    #[serde(alias = "nucleus")]
    TopP,
    MinP,
    Xtc,
    #[serde(alias = "temp")]
    Temperature,
}

impl Stage {
    pub const LLAMA_CPP: [Self; 9] = {
        use Stage::*;
        [Penalties, Dry, TopNSigma, TopK, Typical, TopP, MinP, Xtc, Temperature]
    };
    pub const TRANSFORMERS: [Self; 9] = {
        use Stage::*;
        [Penalties, Dry, Temperature, TopNSigma, TopK, TopP, MinP, Typical, Xtc]
    };
}

/// Penalises a token that would extend a repeated run, by `multiplier * base^(run - allowed_length)`.
#[derive(Clone, Debug)]
pub struct Dry {
    pub multiplier: f32,
    pub base: f32,
    pub allowed_length: usize,
    pub window: usize,
    /// Runs do not reach back across these strings.
    pub breakers: Vec<String>,
}

/// Steers the surprise of each token towards `target` bits, in place of the truncating stages.
#[derive(Clone, Copy, Debug)]
pub struct Mirostat {
    /// 1 or 2.
    pub version: u8,
    pub target: f32,
    pub learning_rate: f32,
}

/// Rules about the tokens of the prompt alone, which for an encoder-decoder is the source.
#[derive(Clone, Debug)]
pub struct SourcePenalties {
    pub source: Vec<Token>,
    /// Above 1, the source's tokens become more likely.
    pub reward: f32,
    /// The output repeats no run of this many tokens from the source; 0 is off.
    pub no_repeat_ngram: usize,
}

/// One place in the output that only some tokens may take.
#[derive(Clone, Debug)]
pub struct Forced {
    /// Counted from 0.
    pub position: usize,
    pub tokens: Vec<Token>,
}

/// The default is greedy, with everything else off.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    pub stages: Vec<Stage>,
    /// 0 is greedy.
    pub temperature: f32,
    pub seed: u64,
    /// 0 is off.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub typical: f32,
    /// 0 or less is off.
    pub top_n_sigma: f32,
    pub xtc_probability: f32,
    pub xtc_threshold: f32,
    /// Top-k and typical keep tokens that tie with the last one kept, as in transformers.
    pub keep_ties: bool,
    pub mirostat: Option<Mirostat>,
    pub repeat_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub penalty_window: usize,
    pub dry: Option<Dry>,
    pub logit_bias: Vec<(Token, f32)>,
    /// Each bias is added to the last token of its sequence, when the others have just come.
    pub sequence_bias: Vec<(Vec<Token>, f32)>,
    pub source_penalties: Option<SourcePenalties>,
    /// These outrank every bias and ban. Of two for one position, the later counts.
    pub forced: Vec<Forced>,
    /// 0 is off.
    pub no_repeat_ngram: usize,
    pub end_tokens: Vec<Token>,
    /// End tokens are banned until this many tokens have been generated.
    pub min_new_tokens: usize,
}

impl Settings {
    /// Every token that these settings name. All must be inside the vocabulary.
    pub fn named_tokens(&self) -> impl Iterator<Item = Token> {
        let biased = self.logit_bias.iter().map(|(token, _)| token);
        let sequences = self.sequence_bias.iter().flat_map(|(tokens, _)| tokens);
        let source = self.source_penalties.iter().flat_map(|penalties| &penalties.source);
        let forced = self.forced.iter().flat_map(|forced| &forced.tokens);
        self.end_tokens.iter().chain(biased).chain(sequences).chain(source).chain(forced).copied()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            stages: Stage::LLAMA_CPP.into(),
            temperature: 0.0,
            seed: 0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            typical: 1.0,
            top_n_sigma: 0.0,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            keep_ties: false,
            mirostat: None,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            penalty_window: usize::MAX,
            dry: None,
            logit_bias: Vec::new(),
            sequence_bias: Vec::new(),
            source_penalties: None,
            forced: Vec::new(),
            no_repeat_ngram: 0,
            end_tokens: Vec::new(),
            min_new_tokens: 0,
        }
    }
}
