//! T5's Unigram tokenizer, with its precompiled normaliser.

use gguf::Metadata;
use tokenizers::normalizers::Precompiled;

use crate::sentencepiece::{Follows, SPACE};
use crate::vocabulary::{Kind, Vocabulary, keys};
use crate::{Error, Token};

/// SentencePiece trains no piece longer than 512 characters.
const MAX_PIECE_CHARACTERS: usize = 512;

/// What becomes of white space before the text is split into words.
#[derive(Clone, Copy, PartialEq)]
enum Spaces {
    Keep,
    Squeeze,
    SqueezeAndTrim,
    Split,
}

pub(crate) struct Unigram {
    scores: Vec<f32>,
    normalizer: Option<Precompiled>,
    pub adds_space: bool,
    spaces_only_the_start: bool,
    spaces: Spaces,
    byte_fallback: bool,
    longest_piece: usize,
    unknown: Token,
    unknown_score: f64,
}

fn damaged_normalizer() -> Error {
    Error::Vocabulary("its precompiled_charsmap cannot be read".into())
}

fn load_normalizer(map: &[u8]) -> Result<Precompiled, Error> {
    // The library reserves memory on the word of this length.
    let trie_bytes = map.first_chunk().map(|&length| u32::from_le_bytes(length) as usize);
    trie_bytes
        .filter(|&bytes| bytes < map.len())
        .and_then(|_| Precompiled::from(map).ok())
        .ok_or_else(damaged_normalizer)
}

impl Unigram {
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let scores = vocabulary.scores(metadata)?;
        let normal = (0..).zip(&vocabulary.kinds).filter(|(_, kind)| **kind == Kind::Normal).map(|(token, _)| token);
        let lowest = normal.map(|token: usize| scores[token]).fold(0.0, f32::min);
        let longest = vocabulary.pieces.strings.iter().map(|piece| piece.chars().count()).max().unwrap_or(1);
        let map = metadata.get::<&[u8]>("tokenizer.ggml.precompiled_charsmap")?.filter(|map| !map.is_empty());
        // mT5 has byte tokens, which transformers does not use. runner's older files marked them only if it does.
        let is_own_file = metadata.get::<Vec<Token>>(keys::END_TOKENS)?.is_some();
        let spaces = match metadata.get(keys::SPACES)? {
            _ if metadata.get("tokenizer.ggml.remove_extra_whitespaces")? == Some(false) => Spaces::Keep,
            Some("squeeze") => Spaces::Squeeze,
            Some("squeeze-and-trim") => Spaces::SqueezeAndTrim,
            _ => Spaces::Split,
        };
        Ok(Self {
            byte_fallback: metadata.get(keys::BYTE_FALLBACK)?.unwrap_or(is_own_file),
            normalizer: map.map(load_normalizer).transpose()?,
            adds_space: metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true),
            spaces_only_the_start: metadata.get(keys::PREPEND_SCHEME)? == Some("first"),
            spaces,
            longest_piece: longest.min(MAX_PIECE_CHARACTERS),
            unknown: vocabulary.unknown().ok_or_else(|| Error::Vocabulary("it has no unknown token".into()))?,
            unknown_score: f64::from(lowest) - 10.0,
            scores,
        })
    }

    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        text: &str,
        follows: Follows,
        out: &mut Vec<Token>,
    ) -> Result<(), Error> {
        // The library indexes its trie unchecked, so a damaged one shows as a panic.
        let normalize = || self.normalizer.as_ref().map_or_else(|| text.into(), |map| map.normalize_string(text));
        let mut text = std::panic::catch_unwind(normalize).map_err(|_| damaged_normalizer())?;
        match self.spaces {
            Spaces::Split => text = text.split_whitespace().collect::<Vec<_>>().join(" "),
            Spaces::SqueezeAndTrim => text.truncate(text.trim_end().len()),
            Spaces::Squeeze | Spaces::Keep => {}
        }
        let adds_space = self.adds_space && (follows == Follows::Nothing || !self.spaces_only_the_start);
        let words: Vec<_> = text.split(' ').collect();
        for (index, word) in words.iter().enumerate() {
            let is_inside_a_run = word.is_empty() && index + 1 < words.len();
            if word.is_empty() && index == 0 || is_inside_a_run && self.spaces != Spaces::Keep {
                continue;
            }
            let prefix = if index > 0 || adds_space && !word.starts_with(SPACE) { SPACE } else { "" };
            self.encode_word(vocabulary, &[prefix, word].concat(), out);
        }
        Ok(())
    }

    /// The split with the highest total score.
    fn encode_word(&self, vocabulary: &Vocabulary, word: &str, out: &mut Vec<Token>) {
        // For each end: the best score, and the start and token of the last piece that reaches it.
        let mut best = vec![(f64::NEG_INFINITY, 0, None); word.len() + 1];
        best[0].0 = 0.0;
        for (start, _) in word.char_indices() {
            for (at, character) in word[start..].char_indices().take(self.longest_piece) {
                let end = start + at + character.len_utf8();
                let token = vocabulary.ordinary(&word[start..end]);
                let score = token
                    .map(|token| f64::from(self.scores[token as usize]))
                    .or((at == 0).then_some(self.unknown_score));
                if let Some(total) = score.map(|score| best[start].0 + score).filter(|&total| total > best[end].0) {
                    best[end] = (total, start, token);
                }
            }
        }
        let mut reversed = Vec::new();
        let mut end = word.len();
        while end > 0 {
            let (_, start, token) = best[end];
            let as_bytes = || vocabulary.byte_tokens(&word[start..end]).filter(|_| self.byte_fallback);
            match token.map(|token| vec![token]).or_else(as_bytes) {
                Some(tokens) => reversed.extend(tokens.into_iter().rev()),
                None if reversed.last() == Some(&self.unknown) => {}
                None => reversed.push(self.unknown),
            }
            end = start;
        }
        out.extend(reversed.into_iter().rev());
    }
}
