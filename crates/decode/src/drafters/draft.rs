//! What drafters propose, and what they learn afterwards.

use std::time::Duration;

use graph::Token;
use sampler::Hint;
use text::{Encoding, Tokenizer};

use crate::Error;

/// A guesser of the tokens to come.
pub trait Drafter {
    /// Adds guesses of what follows `history`: the decoder's tokens so far.
    fn propose(&mut self, history: &[Token], draft: &mut Draft) -> Result<(), Error>;

    /// Learns from the pass that checked the last draft.
    fn observe(&mut self, _verdict: &Verdict) {}
}

/// What became of a draft.
#[non_exhaustive]
pub struct Verdict<'a> {
    /// The decoder's tokens, with those that this pass added: one for each node of `path`.
    pub history: &'a [Token],
    /// What was guessed.
    pub draft: &'a Draft,
    /// The root, and the guesses that were right.
    pub path: &'a [usize],
    /// The logits at a node of the draft, if it was read.
    pub logits: &'a dyn Fn(usize) -> Option<&'a [f32]>,
    /// The time of the pass.
    pub elapsed: Duration,
}

pub(crate) struct Guess {
    pub parent: usize,
    pub token: Token,
    depth: usize,
    /// Whether its logits are computed. Only such a guess can be accepted.
    pub read: bool,
}

/// The tokens that a constraint makes likely next.
#[derive(Default)]
pub(crate) struct Planned {
    pub tokens: Vec<Token>,
    /// Whether it forces their start.
    pub is_forced: bool,
}

impl Planned {
    pub fn spelling(hint: Hint, tokenizer: &Tokenizer) -> Self {
        let Some(text) = hint.bytes.utf8_chunks().next().map(|chunk| chunk.valid()) else { return Self::default() };
        // A tokenizer may put a space before a text. After a line break, this one is spelled as in the middle of another.
        let encoding = Encoding { bos: false, eos: false, parse_special: false };
        let mut tokens = tokenizer.encode(&format!("\n{text}"), encoding).unwrap_or_default();
        let mut length = 0;
        let own = tokens.iter().rev().take_while(|&&token| {
            length += tokenizer.bytes(token).len();
            length <= text.len()
        });
        tokens.drain(..tokens.len() - own.count());
        Self { tokens, is_forced: hint.is_forced }
    }
}

/// A tree of guesses under the newest token. Nodes are numbered from [`Draft::ROOT`] in the order of adding.
pub struct Draft {
    guesses: Vec<Guess>,
    pub(super) max_depth: usize,
    /// How many other requests share the pass.
    pub(super) others: usize,
    pub(crate) hint: Planned,
}

impl Draft {
    /// The node of the newest token.
    pub const ROOT: usize = 0;

    pub(crate) fn new(max_depth: usize, others: usize) -> Self {
        Self { guesses: Vec::new(), max_depth, others, hint: Planned::default() }
    }

    /// Guesses that `token` follows `parent`, and returns its node; `None` past the length limit or the context.
    pub fn add(&mut self, parent: usize, token: Token) -> Option<usize> {
        let node = self.add_unread(parent, token)?;
        self.read(node);
        Some(node)
    }

    /// Asks for the logits of a node that was added unread.
    pub fn read(&mut self, node: usize) {
        if node != Self::ROOT {
            self.guesses[node - 1].read = true;
        }
    }

    /// Guesses a run of tokens after the root.
    pub fn add_chain(&mut self, tokens: &[Token]) {
        let mut parent = Self::ROOT;
        for &token in tokens {
            let Some(node) = self.add(parent, token) else { break };
            parent = node;
        }
    }

    /// Adds a node that only serves as context for its descendants, and costs no logits.
    pub fn add_unread(&mut self, parent: usize, token: Token) -> Option<usize> {
        if let Some(known) = self.child(parent, token) {
            return Some(known);
        }
        let depth = if parent == Self::ROOT { 1 } else { self.guesses[parent - 1].depth + 1 };
        if depth > self.max_depth {
            return None;
        }
        self.guesses.push(Guess { parent, token, depth, read: false });
        Some(self.guesses.len())
    }

    fn child(&self, parent: usize, token: Token) -> Option<usize> {
        self.guesses.iter().position(|guess| (guess.parent, guess.token) == (parent, token)).map(|index| index + 1)
    }

    pub(crate) fn read_child(&self, parent: usize, token: Token) -> Option<usize> {
        self.child(parent, token).filter(|node| self.guesses[node - 1].read)
    }

    pub(crate) fn guesses(&self) -> &[Guess] {
        &self.guesses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_share_their_start_and_end_at_the_length_limit() {
        let mut draft = Draft::new(2, 0);
        draft.add_chain(&[5, 6, 7]);
        draft.add_chain(&[5, 8]);
        let guesses: Vec<_> = draft.guesses().iter().map(|guess| (guess.parent, guess.token)).collect();
        assert_eq!(guesses, [(Draft::ROOT, 5), (1, 6), (1, 8)]);
    }

    #[test]
    fn only_a_guess_that_is_read_can_be_accepted() {
        let mut draft = Draft::new(2, 0);
        let node = draft.add_unread(Draft::ROOT, 5).unwrap();
        assert_eq!(draft.read_child(Draft::ROOT, 5), None);
        draft.read(node);
        assert_eq!(draft.read_child(Draft::ROOT, 5), Some(node));
    }
}
