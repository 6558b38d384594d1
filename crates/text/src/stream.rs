//! Turns tokens into text as they come: whole characters only, and nothing that a stop string may yet take back.

use std::sync::Arc;

use crate::{Token, Tokenizer};

/// A string that ends generation as soon as the generated text holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    /// The text that ends the output.
    pub text: String,
    /// Whether it stays in the text.
    pub printed: bool,
}

/// How tokens become text.
#[derive(Clone, Debug, Default)]
pub struct TextOptions {
    /// The first of these to come ends the output.
    pub stops: Vec<Stop>,
    /// Shows special tokens.
    pub special: bool,
    /// The output is a text of its own, not a continuation, so the tokenizer's leading space comes off.
    pub strip_space: bool,
}

/// Turns tokens into text as they come, and holds back what may yet become a stop string or a character.
#[derive(Clone)]
pub struct TextStream {
    options: Arc<TextOptions>,
    text: String,
    /// The first bytes of a character whose last have not come. They are dropped if they never do.
    partial: Vec<u8>,
    at_start: bool,
    released: usize,
    ended: bool,
}

impl TextStream {
    /// A stream with no text yet.
    pub fn new(options: TextOptions) -> Self {
        Self {
            at_start: options.strip_space,
            options: options.into(),
            text: String::new(),
            partial: Vec::new(),
            released: 0,
            ended: false,
        }
    }

    /// Adds a token. Returns whether a stop string has ended the text.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: Token, is_end_token: bool) -> bool {
        let bytes = tokenizer.bytes(token);
        if (is_end_token || tokenizer.is_special(token)) && !self.options.special {
            self.ended |= self.options.stops.iter().any(|stop| stop.text.as_bytes() == bytes);
            return self.ended;
        }
        self.push_bytes(&bytes)
    }

    fn push_bytes(&mut self, mut bytes: &[u8]) -> bool {
        if !bytes.is_empty() && std::mem::take(&mut self.at_start) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        self.partial.extend(bytes);
        let unfinished = |tail: &&[u8]| str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let held =
            self.partial.utf8_chunks().last().map(|chunk| chunk.invalid()).filter(unfinished).map_or(0, <[u8]>::len);
        let whole = self.partial.len() - held;
        let old_length = self.text.len();
        self.text.push_str(&String::from_utf8_lossy(&self.partial[..whole]));
        self.partial.drain(..whole);

        // The stop that is complete first wins, so the result does not depend on how tokens divide the text.
        let find = |stop: &Stop| {
            let from = self.text.ceil_char_boundary((old_length + 1).saturating_sub(stop.text.len()));
            let start = from + self.text[from..].find(&stop.text)?;
            Some((start + stop.text.len(), if stop.printed { start + stop.text.len() } else { start }))
        };
        if let Some((_, keep)) = self.options.stops.iter().filter_map(find).min() {
            self.text.truncate(keep);
            self.ended = true;
        }
        self.ended
    }

    /// Says that no more tokens will come, so that nothing need be held back.
    pub fn end(&mut self) {
        self.ended = true;
    }

    /// The text that has become final since the last call.
    pub fn release(&mut self) -> &str {
        let rest = &self.text[self.released..];
        let may_become_stop =
            |&at: &usize| self.options.stops.iter().any(|stop| !stop.printed && stop.text.starts_with(&rest[at..]));
        let held = rest.char_indices().map(|(at, _)| at).find(may_become_stop).filter(|_| !self.ended);
        let final_part = &rest[..held.unwrap_or(rest.len())];
        self.released += final_part.len();
        final_part
    }

    /// The text so far.
    pub fn text(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What the stream released, checked against its final text.
    fn streamed(stops: Vec<Stop>, pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
        let mut stream = TextStream::new(TextOptions { stops, ..Default::default() });
        let mut released = String::new();
        for piece in pieces {
            if stream.push_bytes(piece.as_ref()) {
                break;
            }
            released += stream.release();
        }
        stream.end();
        released += stream.release();
        assert_eq!(released, stream.text());
        released
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn text_ends_at_the_first_stop_however_it_is_divided(
            text in "[ab é東🙂]{0,24}",
            stops in prop::collection::vec(("[ab é東🙂]{1,3}", any::<bool>()), 0..4),
            piece in 1..7usize,
        ) {
            let cut_at = |end: usize| {
                let found = stops.iter().filter(|(stop, _)| text.as_bytes()[..end].ends_with(stop.as_bytes()));
                found.map(|(stop, printed)| if *printed { end } else { end - stop.len() }).min()
            };
            let expected = &text[..(0..=text.len()).find_map(cut_at).unwrap_or(text.len())];
            let stops = stops.iter().cloned().map(|(text, printed)| Stop { text, printed }).collect();
            prop_assert_eq!(streamed(stops, text.as_bytes().chunks(piece)), expected);
        }

        #[test]
        fn broken_bytes_are_replaced_as_in_one_piece(mut bytes in any::<Vec<u8>>(), piece in 1..5usize) {
            bytes.push(b'.');
            prop_assert_eq!(streamed(vec![], bytes.chunks(piece)), String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn half_a_character_at_the_end_is_left_out() {
        assert_eq!(streamed(vec![], [&"a東".as_bytes()[..3]]), "a");
    }
}
