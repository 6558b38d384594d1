//! A text or a pair, as a classifier or an embedder reads it.

use std::ops::Range;

use tokenizers::{OffsetType, PostProcessor, TruncationDirection, TruncationParams, truncate_encodings};

use crate::steps::{Steps, guarded};
use crate::tokenizer::{Encoding, Tokenizer};
use crate::{Error, Token};

/// The tokens of a text or a pair, with those that frame them.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Whole {
    /// The tokens.
    pub tokens: Vec<Token>,
    /// For each, which of the texts it belongs to. It is empty if the model is not told.
    pub types: Vec<Token>,
    /// If they were asked for, the characters of the text that each stands for. Those of the frame have none.
    pub places: Vec<Option<Range<usize>>>,
    /// How many tokens were cut off.
    pub dropped: usize,
}

/// How a tokenizer's settings cut a text.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Truncation {
    /// The most tokens.
    pub max_length: Option<usize>,
    /// Whether the first ones go, and not the last.
    pub is_from_left: bool,
}

impl Tokenizer {
    /// That of its settings.
    pub fn truncation(&self) -> Result<Truncation, Error> {
        let of_steps = |steps: &Steps| Truncation { max_length: steps.max_length, is_from_left: steps.truncates_left };
        Ok(self.steps()?.map(of_steps).unwrap_or_default())
    }

    /// Encodes `text` and any `pair` as transformers does. Beyond `limit` tokens, the longer of the two is cut first.
    pub fn encode_whole(&self, text: &str, pair: Option<&str>, limit: usize, has_places: bool) -> Result<Whole, Error> {
        let steps = self.steps()?;
        if has_places && steps.is_none() {
            return Err(Error::NoPlaces);
        }
        let offsets = if has_places { OffsetType::Char } else { OffsetType::None };
        let encode = |text| match steps {
            Some(steps) => self.run_steps(steps, text, true, offsets),
            None => {
                let tokens = self.encode(text, Encoding { bos: false, eos: false, parse_special: true })?.into_iter();
                let unplaced = |token| tokenizers::Token::new(token, String::new(), (0, 0));
                Ok(tokenizers::Encoding::from_tokens(tokens.map(unplaced).collect(), 0))
            }
        };
        let (first, second) = (encode(text)?, pair.map(encode).transpose()?);
        let frame = steps.and_then(|steps| steps.post_processor.as_ref());
        let between = if second.is_some() { &self.between[..] } else { &[] };
        let framing = match frame {
            Some(frame) => frame.added_tokens(second.is_some()),
            None => self.prefix.len() + between.len() + self.suffix.len(),
        };
        let count = framing + first.len() + second.as_ref().map_or(0, |second| second.len());
        let from_left = steps.is_some_and(|steps| steps.truncates_left);
        let direction = if from_left { TruncationDirection::Left } else { TruncationDirection::Right };
        let rule = TruncationParams { max_length: limit.saturating_sub(framing), direction, ..Default::default() };
        let (mut first, mut second) = guarded(|| truncate_encodings(first, second, &rule))?;
        for kept in [&mut first].into_iter().chain(&mut second) {
            kept.take_overflowing();
        }

        let mut whole = Whole::default();
        let framed = match frame {
            Some(frame) => guarded(|| frame.process(first, second, true))?,
            None => {
                let second = second.as_ref().map_or(&[][..], |second| second.get_ids());
                whole.tokens = [&self.prefix, first.get_ids(), between, second, &self.suffix].concat();
                whole.places = vec![None; if has_places { self.prefix.len() } else { 0 }];
                first
            }
        };
        if frame.is_some() {
            whole.tokens = framed.get_ids().into();
        }
        if frame.is_some() && steps.is_some_and(|steps| steps.has_types) {
            whole.types = framed.get_type_ids().into();
        }
        if has_places {
            let place = |(&(start, end), &is_added): (_, &u32)| (is_added == 0).then_some(start..end);
            whole.places.extend(framed.get_offsets().iter().zip(framed.get_special_tokens_mask()).map(place));
        }
        whole.dropped = count.saturating_sub(whole.tokens.len());
        Ok(whole)
    }
}
