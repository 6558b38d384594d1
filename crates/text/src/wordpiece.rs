//! BERT's WordPiece. As in llama.cpp's files, a piece that begins a word has a mark, and one that continues it has none.

use gguf::Metadata;

use crate::sentencepiece::SPACE;
use crate::vocabulary::Vocabulary;
use crate::{Error, Token};

/// A longer word is unknown.
const MAX_WORD_CHARACTERS: usize = 100;

pub(crate) struct WordPiece {
    unknown: Token,
}

impl WordPiece {
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        const KEY: &str = "tokenizer.ggml.unknown_token_id";
        let unknown = metadata.get(KEY)?.or(vocabulary.pieces.find("[UNK]"));
        Ok(Self { unknown: vocabulary.checked(KEY, unknown.map_or_else(|| vocabulary.require_unknown(), Ok)?)? })
    }

    /// Takes the longest piece each time. Each token comes with the bytes that it takes of the word.
    pub fn cut(&self, vocabulary: &Vocabulary, word: &str) -> Vec<(Token, usize)> {
        let unknown = vec![(self.unknown, word.len())];
        if word.chars().nth(MAX_WORD_CHARACTERS).is_some() {
            return unknown;
        }
        let marked = [SPACE, word].concat();
        let mut pieces = Vec::new();
        let (mut start, mut mark) = (0, SPACE.len());
        while start < marked.len() {
            let mut ends = (start + mark + 1..=marked.len()).rev().filter(|&end| marked.is_char_boundary(end));
            let longest = ends.find_map(|end| Some((vocabulary.ordinary(&marked[start..end])?, end)));
            let Some((token, end)) = longest else { return unknown };
            pieces.push((token, end - start - mark));
            (start, mark) = (end, 0);
        }
        pieces
    }
}
