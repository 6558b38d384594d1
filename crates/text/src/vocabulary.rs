//! The tokens of a GGUF file, with what converters lost put back.

use std::hash::BuildHasher;

use gguf::{Metadata, Strings};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::{Error, Token};

/// Metadata that `runner convert` adds, for what transformers knows and GGUF has no key for.
pub mod keys {
    /// The chat template for conversations with tools, if that is another.
    pub const TOOL_TEMPLATE: &str = "tokenizer.chat_template.tool_use";
    /// The names of such further templates, for llama.cpp.
    pub const TEMPLATE_NAMES: &str = "tokenizer.chat_templates";
    /// The `response_template` of transformers, as JSON.
    pub const RESPONSE_TEMPLATE: &str = "tokenizer.chat_template_response";
    /// The normaliser, the pre-tokenizer and the post-processor of tokenizer.json, as JSON, for pairs and places.
    pub const STEPS: &str = "tokenizer.runner.steps";
    /// Whether every text goes through those, because the other keys describe the tokenizer only roughly.
    pub const FOLLOWS_STEPS: &str = "tokenizer.runner.follows_steps";
    /// Every token that ends generation.
    pub const END_TOKENS: &str = "tokenizer.runner.end_token_ids";
    /// Added tokens that swallow the white space before them, and after them.
    pub const STRIP_LEFT: &str = "tokenizer.runner.lstrip_token_ids";
    /// Tokens that swallow the white space after them.
    pub const STRIP_RIGHT: &str = "tokenizer.runner.rstrip_token_ids";
    /// `first` or `always`: the `prepend_scheme` of a Metaspace pre-tokenizer. `every`, like no key at all, puts a
    /// space even before a space.
    pub const PREPEND_SCHEME: &str = "tokenizer.runner.prepend_scheme";
    /// Whether text is brought to Unicode's composed form first.
    pub const NFC: &str = "tokenizer.runner.nfc";
    /// Added tokens that count only after a space, or at the start, and take that space with them.
    pub const AFTER_SPACE: &str = "tokenizer.runner.after_space_token_ids";
    /// Added tokens that are looked for, in their normalised spelling, once the text has been normalised.
    pub const NORMALIZED: &str = "tokenizer.runner.normalized_token_ids";
    /// Special tokens that the file calls user-defined, for llama.cpp's sake.
    pub const SPECIAL: &str = "tokenizer.runner.special_token_ids";
    /// Whether Unigram spells an unknown character as its bytes.
    pub const BYTE_FALLBACK: &str = "tokenizer.runner.byte_fallback";
    /// `squeeze` or `squeeze-and-trim`: Unigram only shortens runs of spaces, and perhaps trims the end. With `split`
    /// or no key, it splits at any white space.
    pub const SPACES: &str = "tokenizer.runner.spaces";
    /// What a text is framed with, where that is not simply BOS and EOS.
    pub const PREFIX: &str = "tokenizer.runner.prefix_token_ids";
    /// The tokens that are put after a prompt.
    pub const SUFFIX: &str = "tokenizer.runner.suffix_token_ids";
    /// The text of added tokens that the model has no embedding for.
    pub const UNEMBEDDED: &str = "tokenizer.runner.unembedded_tokens";
    /// The tokens that name a language.
    pub const LANGUAGES: &str = "tokenizer.runner.language_token_ids";
    /// The pieces of a SentencePiece model that cuts the text, where the vocabulary only numbers them.
    pub const SOURCE_PIECES: &str = "tokenizer.runner.source_pieces";
    /// Their scores.
    pub const SOURCE_SCORES: &str = "tokenizer.runner.source_scores";
    /// Whether that model is BPE and not Unigram.
    pub const SOURCE_IS_BPE: &str = "tokenizer.runner.source_is_bpe";
    /// The pieces of a second such model, which cuts outputs.
    pub const TARGET_PIECES: &str = "tokenizer.runner.target_pieces";
    /// Their scores.
    pub const TARGET_SCORES: &str = "tokenizer.runner.target_scores";
}

/// What a token is, numbered as in GGUF.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// An ordinary piece of text.
    Normal = 1,
    /// What the vocabulary cannot spell.
    Unknown = 2,
    /// A special token.
    Control = 3,
    /// Added to the vocabulary as literal text.
    UserDefined = 4,
    /// A placeholder.
    Unused = 5,
    /// One byte.
    Byte = 6,
}

/// Strings that can be found by their text. Building it is most of a tokenizer's start-up, so it copies nothing.
pub(crate) struct Index {
    pub strings: Strings,
    table: HashTable<u32>,
}

impl Index {
    /// Of equal strings, the first is found.
    pub fn new(strings: Strings) -> Self {
        let mut table = HashTable::with_capacity(strings.len());
        let hash = |&index: &u32| FxBuildHasher.hash_one(&strings[index as usize]);
        for (index, text) in (0..).zip(strings.iter()) {
            table.entry(FxBuildHasher.hash_one(text), |&other| &strings[other as usize] == text, hash).or_insert(index);
        }
        Self { strings, table }
    }

    pub fn find(&self, text: &str) -> Option<u32> {
        self.table.find(FxBuildHasher.hash_one(text), |&index| &self.strings[index as usize] == text).copied()
    }
}

pub(crate) struct Vocabulary {
    pub pieces: Index,
    pub kinds: Vec<Kind>,
    pub restored_sentinels: usize,
}

impl Vocabulary {
    pub fn load(metadata: &Metadata) -> Result<Self, Error> {
        use Kind::*;
        let mut pieces = metadata.require::<&Strings>("tokenizer.ggml.tokens")?.clone();
        let kinds = metadata.get::<Vec<u32>>("tokenizer.ggml.token_type")?.unwrap_or_else(|| vec![1; pieces.len()]);
        let kind =
            |number: u32| [Unused, Normal, Unknown, Control, UserDefined, Unused, Byte].get(number as usize).copied();
        let kinds = kinds.into_iter().map(kind).collect::<Option<Vec<_>>>().filter(|kinds| kinds.len() == pieces.len());
        let mut kinds = kinds.ok_or_else(|| Error::Vocabulary("its token types do not match its tokens".into()))?;
        for token in metadata.get::<Vec<Token>>(keys::SPECIAL)?.unwrap_or_default() {
            let beyond = || Error::Vocabulary(format!("{} has {token}, which is no token", keys::SPECIAL));
            *kinds.get_mut(token as usize).ok_or_else(beyond)? = Control;
        }
        // llama.cpp's converter marks an added token as if it were a piece of WordPiece.
        if metadata.get("tokenizer.ggml.model")? == Some("bert") && kinds.contains(&UserDefined) {
            let unmarked = |(piece, kind): (&str, &Kind)| {
                piece.strip_prefix('\u{2581}').filter(|_| *kind == UserDefined).unwrap_or(piece).to_owned()
            };
            pieces = pieces.iter().zip(&kinds).map(unmarked).collect();
        }
        let is_t5 = metadata.get("tokenizer.ggml.model")? == Some("t5");
        let restored_sentinels = if is_t5 { restore_sentinels(&mut pieces, &mut kinds) } else { 0 };
        Ok(Self { pieces: Index::new(pieces), kinds, restored_sentinels })
    }

    pub fn piece(&self, token: Token) -> &str {
        &self.pieces.strings[token as usize]
    }

    /// The token that ordinary text spelled `piece` becomes.
    pub fn ordinary(&self, piece: &str) -> Option<Token> {
        self.pieces.find(piece).filter(|&token| matches!(self.kinds[token as usize], Kind::Normal | Kind::UserDefined))
    }

    /// The tokens `<0xNN>` that spell `text`, if the vocabulary has them.
    pub fn byte_tokens(&self, text: &str) -> Option<Vec<Token>> {
        let token = |byte| {
            self.pieces.find(&format!("<0x{byte:02X}>")).filter(|&token| self.kinds[token as usize] == Kind::Byte)
        };
        text.bytes().map(token).collect()
    }

    /// The tokens for the `pieces` of a word, each with its bytes. A run of those that have none is one `unknown`.
    pub fn tokens_of(&self, pieces: Vec<&str>, has_bytes: bool, unknown: Option<Token>) -> Vec<(Token, usize)> {
        let mut tokens: Vec<(Token, usize)> = Vec::with_capacity(pieces.len());
        for piece in pieces {
            if let Some(token) = self.ordinary(piece) {
                tokens.push((token, piece.len()));
            } else if let Some(bytes) = self.byte_tokens(piece).filter(|_| has_bytes) {
                tokens.extend(bytes.into_iter().map(|token| (token, 1)));
            } else if let Some((_, length)) = tokens.last_mut().filter(|(last, _)| Some(*last) == unknown) {
                *length += piece.len();
            } else {
                tokens.extend(unknown.map(|token| (token, piece.len())));
            }
        }
        tokens
    }

    pub fn unknown(&self) -> Option<Token> {
        self.kinds.iter().position(|&kind| kind == Kind::Unknown).map(|token| token as Token)
    }

    /// llama.cpp's files do not say how this vocabulary's added tokens behave, so it is recognised by them.
    pub fn is_phi3(&self) -> bool {
        ["<|placeholder1|>", "<|assistant|>", "<|end|>"].iter().all(|piece| self.pieces.find(piece).is_some())
    }

    pub fn require_unknown(&self) -> Result<Token, Error> {
        self.unknown().ok_or_else(|| Error::Vocabulary("it has no unknown token".into()))
    }

    pub fn scores(&self, metadata: &Metadata) -> Result<Vec<f32>, Error> {
        let scores = Some(metadata.require::<Vec<f32>>("tokenizer.ggml.scores")?)
            .filter(|scores| scores.len() == self.kinds.len());
        scores.ok_or_else(|| Error::Vocabulary("its scores do not match its tokens".into()))
    }

    pub fn checked(&self, key: &str, token: Token) -> Result<Token, Error> {
        match self.kinds.len() {
            size if (token as usize) < size => Ok(token),
            size => Err(Error::Vocabulary(format!("{key} is {token}, but there are only {size} tokens"))),
        }
    }
}

/// llama.cpp's converter writes T5's `<extra_id_N>` as unused padding. They count down after the last real piece.
fn restore_sentinels(pieces: &mut Strings, kinds: &mut [Kind]) -> usize {
    const COUNT: usize = 100;
    let mut present = false;
    for (piece, kind) in pieces.iter().zip(kinds.iter_mut()) {
        present |= piece.ends_with("<extra_id_0>");
        if piece.starts_with("<extra_id_") {
            *kind = Kind::Control;
        }
    }
    let is_padding = |id: usize| kinds.get(id) == Some(&Kind::Unused) && pieces[id] == format!("[PAD{id}]");
    let first = (0..kinds.len()).find(|&id| is_padding(id));
    let Some(first) = first.filter(|&first| !present && (first..first + COUNT).all(is_padding)) else { return 0 };
    let sentinels: Vec<_> = (0..COUNT).rev().map(|number| format!("<extra_id_{number}>")).collect();
    *pieces = pieces
        .iter()
        .take(first)
        .chain(sentinels.iter().map(String::as_str))
        .chain(pieces.iter().skip(first + COUNT))
        .collect();
    kinds[first..first + COUNT].fill(Kind::Control);
    COUNT
}
