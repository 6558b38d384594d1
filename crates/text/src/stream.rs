//! Turns tokens into text as they come: whole characters only, and nothing that a stop string may yet take back.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::reply::{Delta, Reader, Reply};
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
    /// The index of the stop string that has ended it.
    stop: Option<usize>,
    /// In a chat, what reads the text, how much of the text it has had, and the control tokens that it has yet to get.
    reader: Option<Reader>,
    read: usize,
    controls: VecDeque<Control>,
    reasoning_tokens: usize,
}

#[derive(Clone)]
struct Control {
    /// Its place in the text, which has its spelling only if it `is_shown`.
    place: usize,
    spelling: String,
    is_shown: bool,
    is_special: bool,
    is_end: bool,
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
            stop: None,
            reader: None,
            read: 0,
            controls: VecDeque::new(),
            reasoning_tokens: 0,
        }
    }

    /// Has `reader` read the text. Stop strings then count only after the reply's thinking.
    #[must_use]
    pub fn read_by(self, reader: Option<Reader>) -> Self {
        Self { reader, ..self }
    }

    /// Adds a token. Returns whether a stop string has ended the text.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: Token, is_end_token: bool) -> bool {
        let bytes = tokenizer.bytes(token);
        let is_special = tokenizer.is_special(token);
        let is_shown = self.options.special || !is_end_token && !is_special;
        let is_thinking = self.reader.as_ref().is_some_and(Reader::is_thinking);
        self.reasoning_tokens += usize::from(is_thinking);
        if self.reader.as_ref().is_some_and(|reader| is_end_token || reader.format().is_control(token)) {
            if is_shown {
                self.text += &String::from_utf8_lossy(&std::mem::take(&mut self.partial));
            }
            let spelling = String::from_utf8_lossy(&bytes).into();
            self.controls.push_back(Control {
                place: self.text.len(),
                spelling,
                is_shown,
                is_special,
                is_end: is_end_token,
            });
        }
        if !is_shown {
            if !self.ended && !is_thinking {
                self.stop = self.options.stops.iter().position(|stop| stop.text.as_bytes() == bytes);
                self.ended = self.stop.is_some();
            }
            self.feed_reader();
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
        self.feed_reader();

        // The stop that is complete first wins, so the result does not depend on how tokens divide the text.
        let find = |(index, stop): (usize, &Stop)| {
            let from = self.text.ceil_char_boundary((old_length + 1).saturating_sub(stop.text.len())).max(self.read);
            let start = from + self.text[from..].find(&stop.text)?;
            Some((start + stop.text.len(), if stop.printed { start + stop.text.len() } else { start }, index))
        };
        if let Some((_, keep, index)) = self.options.stops.iter().enumerate().filter_map(find).min() {
            self.text.truncate(keep);
            self.controls.retain(|control| control.place < keep);
            self.stop = Some(index);
            self.ended = true;
        }
        self.ended
    }

    /// Gives the reader all up to the first place in the answer at which a stop string may begin.
    fn feed_reader(&mut self) {
        let Some(reader) = &mut self.reader else { return };
        let stops = if self.ended { &[] } else { &self.options.stops[..] };
        loop {
            let rest = &self.text[self.read..];
            let next = rest.chars().next();
            let may_stop = || stops.iter().any(|stop| rest.starts_with(&stop.text) || stop.text.starts_with(rest));
            let is_held = next.is_some_and(|next| !reader.is_before_answer(next) && may_stop());
            if let Some(control) =
                self.controls.pop_front_if(|control| control.place <= self.read && !(control.is_shown && is_held))
            {
                // A stop string may begin inside it, and the first token may have lost its space.
                let has_stop = |place| stops.iter().any(|stop| rest[place..].starts_with(&stop.text));
                let inside = control.spelling.char_indices().map(|(place, _)| place);
                let is_whole =
                    rest.starts_with(&control.spelling) && (reader.is_thinking() || !inside.clone().any(has_stop));
                if !control.is_shown || is_whole {
                    reader.push_control(&control.spelling, control.is_special, control.is_end);
                    self.read += if control.is_shown { control.spelling.len() } else { 0 };
                }
                continue;
            }
            let Some(next) = next.filter(|_| !is_held) else { return };
            let until_control = self.controls.front().map_or(rest.len(), |control| control.place - self.read);
            let length = if stops.is_empty() { until_control } else { next.len_utf8() };
            reader.push_text(&rest[..length]);
            self.read += length;
        }
    }

    /// The stop string that has ended the text.
    pub fn stop(&self) -> Option<&str> {
        self.stop.map(|index| self.options.stops[index].text.as_str())
    }

    /// The pieces of the reply that have become final since the last call.
    pub fn take_deltas(&mut self) -> Vec<Delta> {
        self.reader.as_mut().map(Reader::take_deltas).unwrap_or_default()
    }

    /// Ends the text, and gives what [`Reader::finish`] gives if it has a reader.
    pub fn take_reply(&mut self, is_cut_off: bool) -> Option<(Reply, Vec<Delta>)> {
        self.end();
        self.feed_reader();
        let (mut reply, deltas) = self.reader.take()?.finish(is_cut_off);
        reply.reasoning_tokens = self.reasoning_tokens;
        Some((reply, deltas))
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
