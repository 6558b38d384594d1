//! What a sampler is told.

use crate::Token;
use crate::stages::{Stage, Truncation};

/// Penalises a token that would extend a repeated run, by `multiplier * base^(run - allowed_length)`.
#[derive(Clone, Debug)]
pub struct Dry {
    /// The penalty for the shortest run that counts.
    pub multiplier: f32,
    /// How it grows with each further token.
    pub base: f32,
    /// The length from which a run is penalised.
    pub allowed_length: usize,
    /// How many of the latest tokens are searched.
    pub window: usize,
    /// Runs do not reach back across these strings.
    pub breakers: Vec<String>,
}

/// Steers the surprise of each token towards `target` bits, in place of the truncating stages.
#[derive(Clone, Copy, Debug)]
pub struct Mirostat {
    /// 1 or 2.
    pub version: u8,
    /// The surprise to aim for, in bits.
    pub target: f32,
    /// How fast the cut-off follows it.
    pub learning_rate: f32,
}

/// Rules about the tokens of the prompt alone, which for an encoder-decoder is the source.
#[derive(Clone, Debug)]
pub struct SourcePenalties {
    /// The prompt's tokens.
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
    /// The only tokens that are allowed there.
    pub tokens: Vec<Token>,
}

/// The default is greedy, with everything else off.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The steps to run, in order.
    pub stages: Vec<Stage>,
    /// 0 is greedy.
    pub temperature: f32,
    /// With a token's position, it decides the random draw.
    pub seed: u64,
    /// For the stages that remove candidates.
    pub truncation: Truncation,
    /// Takes the place of those stages.
    pub mirostat: Option<Mirostat>,
    /// Makes tokens seen before less likely; 1 is off.
    pub repeat_penalty: f32,
    /// Subtracted once from the logit of each token seen.
    pub presence_penalty: f32,
    /// Subtracted for each time that a token was seen.
    pub frequency_penalty: f32,
    /// How many of the latest tokens count as seen.
    pub penalty_window: usize,
    /// The penalty for extending a repeated run.
    pub dry: Option<Dry>,
    /// What is added to these tokens' logits.
    pub logit_bias: Vec<(Token, f32)>,
    /// Each bias is added to the last token of its sequence, when the others have just come.
    pub sequence_bias: Vec<(Vec<Token>, f32)>,
    /// Rules about the tokens of the prompt.
    pub source_penalties: Option<SourcePenalties>,
    /// These outrank every bias and ban. Of two for one position, the later counts.
    pub forced: Vec<Forced>,
    /// Whether the first token is a forced one that has no text, so that a constraint begins after it.
    pub is_first_token_hidden: bool,
    /// Whether a beam's scores become log-probabilities again after every bias and ban.
    pub renormalize: bool,
    /// 0 is off.
    pub no_repeat_ngram: usize,
    /// The tokens that end the output.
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
            truncation: Truncation::default(),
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
            is_first_token_hidden: false,
            renormalize: false,
            no_repeat_ngram: 0,
            end_tokens: Vec::new(),
            min_new_tokens: 0,
        }
    }
}
