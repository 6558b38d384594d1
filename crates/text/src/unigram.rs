//! SentencePiece's Unigram model, as T5 has it.

use gguf::{Metadata, Strings};

use crate::normalizer::{Normalizer, Spaces};
use crate::sentencepiece::{Follows, SPACE};
use crate::vocabulary::{Kind, Vocabulary, keys};
use crate::{Error, Token};

/// SentencePiece trains no piece longer than 512 characters.
const MAX_PIECE_CHARACTERS: usize = 512;

/// What the search for a word's best split needs to know of all pieces.
pub(crate) struct Lattice {
    longest_piece: usize,
    unknown_score: f64,
}

impl Lattice {
    pub fn new(pieces: &Strings, normal_scores: impl Iterator<Item = f32>) -> Self {
        let longest = pieces.iter().map(|piece| piece.chars().count()).max().unwrap_or(1);
        let unknown_score = f64::from(normal_scores.fold(0.0, f32::min)) - 10.0;
        Self { longest_piece: longest.clamp(1, MAX_PIECE_CHARACTERS), unknown_score }
    }

    /// The split with the highest total score. A character that has no score is a piece by itself.
    pub fn best_split<'a>(&self, word: &'a str, score_of: impl Fn(&str) -> Option<f32>) -> Vec<&'a str> {
        // For each end: the best score, and the start of the last piece that reaches it.
        let mut best = vec![(f64::NEG_INFINITY, 0); word.len() + 1];
        best[0].0 = 0.0;
        for (start, _) in word.char_indices() {
            for (at, character) in word[start..].char_indices().take(self.longest_piece) {
                let end = start + at + character.len_utf8();
                let score = score_of(&word[start..end]).map(f64::from).or((at == 0).then_some(self.unknown_score));
                if let Some(total) = score.map(|score| best[start].0 + score).filter(|&total| total > best[end].0) {
                    best[end] = (total, start);
                }
            }
        }
        let mut pieces = Vec::new();
        let mut end = word.len();
        while end > 0 {
            let (_, start) = best[end];
            pieces.push(&word[start..end]);
            end = start;
        }
        pieces.reverse();
        pieces
    }
}

pub(crate) struct Unigram {
    scores: Vec<f32>,
    lattice: Lattice,
    pub normalizer: Normalizer,
    pub adds_space: bool,
    spaces_only_the_start: bool,
    byte_fallback: bool,
    unknown: Token,
}

impl Unigram {
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let scores = vocabulary.scores(metadata)?;
        let normal = scores.iter().zip(&vocabulary.kinds).filter(|(_, kind)| **kind == Kind::Normal);
        // mT5 has byte tokens, which transformers does not use. runner's older files marked them only if it does.
        let is_own_file = metadata.get::<Vec<Token>>(keys::END_TOKENS)?.is_some();
        let spaces = match metadata.get("tokenizer.ggml.remove_extra_whitespaces")? {
            Some(false) => Spaces::Keep,
            _ => Spaces::named(metadata.get(keys::SPACES)?).unwrap_or(Spaces::Split),
        };
        Ok(Self {
            lattice: Lattice::new(&vocabulary.pieces.strings, normal.map(|(score, _)| *score)),
            byte_fallback: metadata.get(keys::BYTE_FALLBACK)?.unwrap_or(is_own_file),
            normalizer: Normalizer::load(metadata, spaces)?,
            adds_space: metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true),
            spaces_only_the_start: metadata.get(keys::PREPEND_SCHEME)? == Some("first"),
            unknown: vocabulary.require_unknown()?,
            scores,
        })
    }

    /// `text` has been normalised.
    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, follows: Follows, out: &mut Vec<Token>) {
        let adds_space = self.adds_space && (follows == Follows::Nothing || !self.spaces_only_the_start);
        for (index, word) in self.normalizer.words(text).into_iter().enumerate() {
            if word.is_empty() && index == 0 {
                continue;
            }
            let prefix = if index > 0 || adds_space && !word.starts_with(SPACE) { SPACE } else { "" };
            out.extend(self.cut(vocabulary, &[prefix, word].concat()).into_iter().map(|(token, _)| token));
        }
    }

    /// The tokens of a word, each with the bytes that it takes of it.
    pub fn cut(&self, vocabulary: &Vocabulary, word: &str) -> Vec<(Token, usize)> {
        let score_of = |piece: &str| vocabulary.ordinary(piece).map(|token| self.scores[token as usize]);
        vocabulary.tokens_of(self.lattice.best_split(word, score_of), self.byte_fallback, Some(self.unknown))
    }
}
