//! SentencePiece BPE with byte fallback: Llama 2, TinyLlama, Mistral.

use gguf::Metadata;

use crate::merge::merge;
use crate::vocabulary::{Vocabulary, keys};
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

pub(crate) struct SentencePiece {
    scores: Vec<f32>,
    prefix: Prefix,
    unknown: Option<Token>,
}

impl SentencePiece {
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let prefix =
            match (metadata.get("tokenizer.ggml.add_space_prefix")?, metadata.get::<&str>(keys::PREPEND_SCHEME)?) {
                (Some(false), _) => Prefix::Never,
                (_, None | Some("every")) => Prefix::Always,
                (_, Some(scheme)) => Prefix::IfMissing { first_only: scheme == "first" },
            };
        Ok(Self { scores: vocabulary.scores(metadata)?, prefix, unknown: vocabulary.unknown() })
    }

    pub fn adds_space(&self) -> bool {
        !matches!(self.prefix, Prefix::Never)
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, follows: Follows, out: &mut Vec<Token>) {
        let mut spelled = text.replace(' ', SPACE);
        let needs_space = match self.prefix {
            Prefix::Never => false,
            Prefix::Always => follows != Follows::SpacedToken,
            Prefix::IfMissing { first_only } => {
                (follows == Follows::Nothing || !first_only) && !spelled.starts_with(SPACE)
            }
        };
        if needs_space {
            spelled.insert_str(0, SPACE);
        }
        let rank = |pair: &str, _| {
            // The bits of the negated score, arranged to sort as the numbers do.
            let bits = (0.0 - self.scores[vocabulary.ordinary(pair)? as usize]).to_bits() as i32;
            Some(if bits < 0 { bits ^ i32::MAX } else { bits })
        };
        for symbol in merge(&spelled, rank) {
            let tokens =
                vocabulary.ordinary(symbol).map(|token| vec![token]).or_else(|| vocabulary.byte_tokens(symbol));
            match tokens {
                Some(tokens) => out.extend(tokens),
                None => out.extend(self.unknown.filter(|unknown| out.last() != Some(unknown))),
            }
        }
    }
}
