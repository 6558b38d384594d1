//! Added tokens, which are found in a text before the rest is handed to the tokenizer's model.

use std::borrow::Cow;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use gguf::Metadata;

use crate::vocabulary::{Kind, Vocabulary, keys};
use crate::{Error, Token};

pub(crate) struct AddedTokens {
    tokens: Vec<Token>,
    finder: AhoCorasick,
    strip_left: Vec<Token>,
    strip_right: Vec<Token>,
    after_space: Vec<Token>,
}

/// An added token in a text.
pub(crate) struct Found {
    pub token: Token,
    /// Its own text, and the white space that it swallows.
    pub span: Range<usize>,
    /// The text that follows gets no space put before it.
    pub continues_word: bool,
}

impl AddedTokens {
    /// All of them, as the vocabulary spells them.
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        Self::spelled(metadata, vocabulary, |token| Ok(vocabulary.piece(token).into()))
    }

    /// Those for which `spelling` gives a text.
    pub fn spelled<'a>(
        metadata: &Metadata,
        vocabulary: &Vocabulary,
        spelling: impl Fn(Token) -> Result<Cow<'a, str>, Error>,
    ) -> Result<Self, Error> {
        let mut tokens = Vec::new();
        let mut texts = Vec::new();
        for (token, kind) in (0..).zip(&vocabulary.kinds) {
            if matches!(kind, Kind::Control | Kind::UserDefined | Kind::Unknown)
                && let Some(text) = Some(spelling(token)?).filter(|text| !text.is_empty())
            {
                tokens.push(token);
                texts.push(text);
            }
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(texts.iter().map(|text| text.as_bytes()))
            .map_err(|error| Error::Vocabulary(error.to_string()))?;
        let mut strip_right: Vec<Token> = metadata.get(keys::STRIP_RIGHT)?.unwrap_or_default();
        let is_own_file = metadata.get::<Vec<Token>>(keys::END_TOKENS)?.is_some();
        if !is_own_file && vocabulary.is_phi3() {
            let keeps_space = |token| ["<unk>", "<s>", "<|endoftext|>"].contains(&vocabulary.piece(token));
            strip_right.extend(tokens.iter().filter(|&&token| !keeps_space(token)));
        }
        Ok(Self {
            tokens,
            finder,
            strip_left: metadata.get(keys::STRIP_LEFT)?.unwrap_or_default(),
            strip_right,
            after_space: metadata.get(keys::AFTER_SPACE)?.unwrap_or_default(),
        })
    }

    /// Each place where `text` spells an added token.
    pub fn spellings(&self, text: &str) -> impl Iterator<Item = (Token, Range<usize>)> {
        self.finder.find_iter(text).map(|found| (self.tokens[found.pattern()], found.range()))
    }

    /// The spellings that count as their tokens, of those that `is_wanted`.
    pub fn find(&self, text: &str, is_wanted: impl Fn(Token, &Range<usize>) -> bool) -> Vec<Found> {
        let mut all: Vec<Found> = Vec::new();
        for (token, mut span) in self.spellings(text) {
            let previous_end = all.last().map_or(0, |previous| previous.span.end);
            if span.start < previous_end || !is_wanted(token, &span) {
                continue;
            }
            let before = &text[previous_end..span.start];
            let continues_word = self.after_space.contains(&token);
            if continues_word {
                let has_implied_space = before.is_empty() && all.last().is_none_or(|previous| !previous.continues_word);
                if before.ends_with(' ') {
                    span.start -= 1;
                } else if !has_implied_space {
                    continue;
                }
            }
            if self.strip_left.contains(&token) {
                span.start = previous_end + before.trim_end().len();
            }
            if self.strip_right.contains(&token) {
                span.end = text.len() - text[span.end..].trim_start().len();
            }
            all.push(Found { token, span, continues_word });
        }
        all
    }
}
