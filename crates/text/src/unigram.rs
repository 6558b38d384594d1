//! T5's Unigram tokenizer, with its precompiled normaliser.

use gguf::Metadata;
use tokenizers::normalizers::Precompiled;

use crate::sentencepiece::SPACE;
use crate::vocabulary::{Kind, Vocabulary};
use crate::{Error, Token};

/// SentencePiece trains no piece longer than 512 characters.
const MAX_PIECE_CHARACTERS: usize = 512;

pub(crate) struct Unigram {
    scores: Vec<f32>,
    normalizer: Option<Precompiled>,
    pub adds_space: bool,
    squeezes_spaces: bool,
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
        Ok(Self {
            normalizer: map.map(load_normalizer).transpose()?,
            adds_space: metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true),
            squeezes_spaces: metadata.get("tokenizer.ggml.remove_extra_whitespaces")?.unwrap_or(true),
            longest_piece: longest.min(MAX_PIECE_CHARACTERS),
            unknown: vocabulary.unknown().ok_or_else(|| Error::Vocabulary("it has no unknown token".into()))?,
            unknown_score: f64::from(lowest) - 10.0,
            scores,
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, out: &mut Vec<Token>) -> Result<(), Error> {
        // The library indexes its trie unchecked, so a damaged one shows as a panic.
        let normalize = || self.normalizer.as_ref().map_or_else(|| text.into(), |map| map.normalize_string(text));
        let mut text = std::panic::catch_unwind(normalize).map_err(|_| damaged_normalizer())?;
        if self.squeezes_spaces {
            text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        }
        for (index, word) in text.split(' ').enumerate().filter(|(index, word)| *index > 0 || !word.is_empty()) {
            let prefix = if index > 0 || self.adds_space && !word.starts_with(SPACE) { SPACE } else { "" };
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
        let (mut reversed, mut end) = (Vec::new(), word.len());
        while end > 0 {
            let (_, start, token) = best[end];
            match token.map(|token| vec![token]).or_else(|| vocabulary.byte_tokens(&word[start..end])) {
                Some(tokens) => reversed.extend(tokens.into_iter().rev()),
                None if reversed.last() == Some(&self.unknown) => {}
                None => reversed.push(self.unknown),
            }
            end = start;
        }
        out.extend(reversed.into_iter().rev());
    }
}
