//! Byte-level BPE: GPT-2, Llama 3, SmolLM, Qwen.

use std::borrow::Cow;

use gguf::{Metadata, Strings};
use tokenizers::NormalizedString;

use crate::merge::merge;
use crate::pretokenizer::{PreTokenizer, guess_name};
use crate::vocabulary::{Index, Vocabulary, keys};
use crate::{Error, Token};

pub(crate) struct Bpe {
    pub pre_tokenizer: PreTokenizer,
    /// "left right", in order of rank.
    merges: Index,
    compose: bool,
    /// Whether a word that is a token stays whole, whatever the merges would make of it.
    ignores_merges: bool,
    /// The pre-tokenizer's name, if the file does not give it.
    pub guessed_name: Option<&'static str>,
}

/// Visible bytes stand for themselves, and the others for the characters from U+0100 on, in order.
fn character_for(byte: u8) -> char {
    let shifted = match byte {
        0..=32 => byte,
        127..=160 => byte - 94,
        173 => 67,
        _ => return byte.into(),
    };
    char::from_u32(256 + u32::from(shifted)).expect("far below the surrogates")
}

fn byte_for(character: char) -> Option<u8> {
    match u32::from(character) {
        code @ ..256 => Some(code as u8),
        code @ 256..=288 => Some((code - 256) as u8),
        code @ 289..=322 => Some((code - 162) as u8),
        323 => Some(173),
        _ => None,
    }
}

impl Bpe {
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let stored_name = metadata.get("tokenizer.ggml.pre")?.filter(|name| !["", "default"].contains(name));
        let guess = guess_name(|piece| vocabulary.pieces.find(piece).is_some());
        let name = stored_name.unwrap_or(guess);
        let pre_tokenizer = PreTokenizer::named(name)?;
        // llama.cpp's converter gives this name to Llama 3's tokenizer without BOS, as SmolLM3 has it. Ours, which
        // always lists the end tokens, gives it to one that does merge every word.
        let is_llama3_without_bos = name == "smaug-bpe" && metadata.get::<Vec<Token>>(keys::END_TOKENS)?.is_none();
        Ok(Self {
            guessed_name: stored_name.is_none().then_some(guess),
            ignores_merges: pre_tokenizer.keeps_whole_words() || is_llama3_without_bos,
            pre_tokenizer,
            merges: Index::new(metadata.require::<&Strings>("tokenizer.ggml.merges")?.clone()),
            compose: metadata.get(keys::NFC)?.unwrap_or(name.contains("qwen")),
        })
    }

    pub fn normalize<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.compose && !text.is_ascii() {
            NormalizedString::from(text).nfc().get().to_owned().into()
        } else {
            text.into()
        }
    }

    /// `text` has been normalised.
    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, out: &mut Vec<Token>) {
        self.pre_tokenizer.split(text, &mut |word| {
            let spelled: String = word.bytes().map(character_for).collect();
            out.extend(self.cut(vocabulary, &spelled).into_iter().map(|(token, _)| token));
        });
    }

    /// The tokens of a word with a character for each byte, each with the bytes that it takes of that spelling.
    pub fn cut(&self, vocabulary: &Vocabulary, spelled: &str) -> Vec<(Token, usize)> {
        if let Some(token) = vocabulary.ordinary(spelled).filter(|_| self.ignores_merges) {
            return vec![(token, spelled.len())];
        }
        // transformers drops the few bytes that a vocabulary has no token for.
        let mut spelled = spelled.to_owned();
        spelled.retain(|character| vocabulary.pieces.find(character.encode_utf8(&mut [0; 4])).is_some());
        let mut key = String::new();
        let symbols = merge(&spelled, |pair, middle| {
            key.clear();
            key.extend([&pair[..middle], " ", &pair[middle..]]);
            self.merges.find(&key).filter(|_| vocabulary.pieces.find(pair).is_some())
        });
        symbols.into_iter().filter_map(|symbol| Some((vocabulary.pieces.find(symbol)?, symbol.len()))).collect()
    }

    pub fn decode(piece: &str) -> Vec<u8> {
        piece.chars().map(byte_for).collect::<Option<_>>().unwrap_or_else(|| piece.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_has_its_own_character() {
        assert!((0..=255).all(|byte| byte_for(character_for(byte)) == Some(byte)));
        assert_eq!([b' ', b'\n', b'a', 173].map(character_for), ['Ġ', 'Ċ', 'a', 'Ń']);
    }
}
