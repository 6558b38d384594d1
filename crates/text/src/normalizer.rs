//! SentencePiece's normalisation: its precompiled character map, and what becomes of white space.

use gguf::Metadata;
use tokenizers::normalizers::Precompiled;

use crate::Error;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spaces {
    Keep,
    /// A run of spaces becomes one.
    Squeeze,
    /// The same, and white space at the end is dropped.
    SqueezeAndTrim,
    /// Any white space between two words becomes one space, and the rest is dropped.
    Split,
}

impl Spaces {
    /// What a value of [`keys::SPACES`](crate::keys::SPACES) stands for.
    pub fn named(name: Option<&str>) -> Option<Self> {
        match name? {
            "squeeze" => Some(Self::Squeeze),
            "squeeze-and-trim" => Some(Self::SqueezeAndTrim),
            _ => None,
        }
    }
}

pub(crate) struct Normalizer {
    map: Option<Precompiled>,
    spaces: Spaces,
}

fn damaged() -> Error {
    Error::Vocabulary("its precompiled_charsmap cannot be read".into())
}

fn load_map(map: &[u8]) -> Result<Precompiled, Error> {
    // The library reserves memory on the word of this length.
    let trie_bytes = map.first_chunk().map(|&length| u32::from_le_bytes(length) as usize);
    trie_bytes.filter(|&bytes| bytes < map.len()).and_then(|_| Precompiled::from(map).ok()).ok_or_else(damaged)
}

impl Normalizer {
    pub fn load(metadata: &Metadata, spaces: Spaces) -> Result<Self, Error> {
        let map = metadata.get::<&[u8]>("tokenizer.ggml.precompiled_charsmap")?.filter(|map| !map.is_empty());
        Ok(Self { map: map.map(load_map).transpose()?, spaces })
    }

    pub fn apply(&self, text: &str) -> Result<String, Error> {
        // The library indexes its trie unchecked, so a damaged one shows as a panic.
        let normalize = || self.map.as_ref().map_or_else(|| text.into(), |map| map.normalize_string(text));
        let mut text = std::panic::catch_unwind(normalize).map_err(|_| damaged())?;
        match self.spaces {
            Spaces::Keep | Spaces::Split => return Ok(text),
            Spaces::SqueezeAndTrim => text.truncate(text.trim_end().len()),
            Spaces::Squeeze => {}
        }
        let mut previous = None;
        text.retain(|character| previous.replace(character) != Some(' ') || character != ' ');
        Ok(text)
    }

    /// The parts of a normalised text between its spaces. All but the first follow one.
    pub fn words<'a>(&self, text: &'a str) -> Vec<&'a str> {
        if self.spaces == Spaces::Split { text.split_whitespace().collect() } else { text.split(' ').collect() }
    }
}
