//! SentencePiece BPE: Llama 2, Mistral, Phi-3, Gemma and NLLB.

use gguf::{Metadata, Strings};

use crate::merge::merge;
use crate::normalizer::{Normalizer, Spaces};
use crate::vocabulary::{Index, Vocabulary, keys};
use crate::{Error, Token};

/// What SentencePiece writes for a space.
pub(crate) const SPACE: &str = "\u{2581}";

/// When a stretch of text gets a space in front. Special tokens divide a prompt into stretches.
#[derive(Clone, Copy)]
enum Prefix {
    Never,
    Always,
    /// Unless it has one, and with `first_only` just at the very start.
    IfMissing {
        first_only: bool,
    },
}

/// What comes before a stretch of text.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Follows {
    Nothing,
    Token,
    /// A token that was found after the space had been put in front.
    SpacedToken,
}

/// What decides which pair is joined first.
enum Ranks {
    /// The score of the token that it makes.
    Scores(Vec<f32>),
    /// Its place in a list of "left right".
    Merges(Index),
}

/// The bits of the negated score, arranged to sort as the numbers do.
pub(crate) fn rank_of_score(score: f32) -> i32 {
    let bits = (0.0 - score).to_bits() as i32;
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

pub(crate) struct SentencePiece {
    ranks: Ranks,
    /// Only NLLB's has one. It also merges each word by itself.
    pub normalizer: Option<Normalizer>,
    prefix: Prefix,
    unknown: Option<Token>,
}

impl SentencePiece {
    /// `model` is the file's `tokenizer.ggml.model`.
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary, model: &str) -> Result<Self, Error> {
        let adds_space = metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(model != "gemma4");
        let prefix = match metadata.get::<&str>(keys::PREPEND_SCHEME)? {
            _ if !adds_space => Prefix::Never,
            None | Some("every") => Prefix::Always,
            Some(scheme) => Prefix::IfMissing { first_only: scheme == "first" },
        };
        let ranks = match model {
            "llama" => Ranks::Scores(vocabulary.scores(metadata)?),
            _ => Ranks::Merges(Index::new(metadata.require::<&Strings>("tokenizer.ggml.merges")?.clone())),
        };
        let spaces = Spaces::named(metadata.get(keys::SPACES)?).unwrap_or(Spaces::Keep);
        let normalizer = if model == "nllb" { Some(Normalizer::load(metadata, spaces)?) } else { None };
        Ok(Self { ranks, normalizer, prefix, unknown: vocabulary.unknown() })
    }

    pub fn adds_space(&self) -> bool {
        !matches!(self.prefix, Prefix::Never)
    }

    /// `text` has been normalised.
    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, follows: Follows, out: &mut Vec<Token>) {
        let mut spelled = text.replace(' ', SPACE);
        let needs_space = match self.prefix {
            Prefix::Never => false,
            Prefix::Always => follows != Follows::SpacedToken,
            Prefix::IfMissing { first_only } => {
                (follows == Follows::Nothing || !first_only) && !spelled.starts_with(SPACE)
            }
        };
        if needs_space && !spelled.is_empty() {
            spelled.insert_str(0, SPACE);
        }
        let mut add = |word| out.extend(self.cut(vocabulary, word).into_iter().map(|(token, _)| token));
        let mut start = 0;
        for (space, _) in spelled.match_indices(SPACE).filter(|_| self.normalizer.is_some()) {
            add(&spelled[start..space]);
            start = space;
        }
        add(&spelled[start..]);
    }

    /// The tokens of a text whose spaces are marks, each with the bytes that it takes of it.
    pub fn cut(&self, vocabulary: &Vocabulary, spelled: &str) -> Vec<(Token, usize)> {
        let symbols = match &self.ranks {
            Ranks::Scores(scores) => {
                merge(spelled, |pair, _| vocabulary.ordinary(pair).map(|token| rank_of_score(scores[token as usize])))
            }
            Ranks::Merges(merges) => merge(spelled, |pair, middle| {
                vocabulary.ordinary(pair)?;
                merges.find(&[&pair[..middle], " ", &pair[middle..]].concat())
            }),
        };
        vocabulary.tokens_of(symbols, true, self.unknown)
    }
}
