//! Guesses that the text goes on as it did after the same tokens before.

use graph::Token;
use rustc_hash::{FxHashMap, FxHashSet};

use super::draft::{Draft, Drafter};
use crate::Error;

/// Only the latest occurrences of a token are compared, and only so far back, which bounds the time of a search.
const OCCURRENCES: usize = 64;
pub(super) const LONGEST_MATCH: usize = 12;

/// The encoder's input and then the decoder's tokens, searchable by their ends.
#[derive(Default)]
pub(super) struct Corpus {
    tokens: Vec<Token>,
    source_length: usize,
    /// For each token, the places just after it.
    after: FxHashMap<Token, Vec<usize>>,
}

impl Corpus {
    pub fn new(source: &[Token]) -> Self {
        let mut corpus = Self { source_length: source.len(), ..Self::default() };
        corpus.append(source);
        corpus
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    pub fn append(&mut self, tokens: &[Token]) {
        for &token in tokens {
            if let Some(&last) = self.tokens.last() {
                self.after.entry(last).or_default().push(self.tokens.len());
            }
            self.tokens.push(token);
        }
    }

    pub fn catch_up(&mut self, history: &[Token]) {
        self.append(&history[self.tokens.len() - self.source_length..]);
    }

    /// For each token that has followed the end of `context`: the length of its longest match, and the text from it
    /// on. Longest first, and the latest of equals.
    pub fn continuations(&self, context: &[Token]) -> Vec<(usize, &[Token])> {
        let places = context.last().and_then(|last| self.after.get(last)).map_or(&[][..], Vec::as_slice);
        let matched = |place: usize| {
            self.tokens[..place]
                .iter()
                .rev()
                .zip(context.iter().rev())
                .take(LONGEST_MATCH)
                .take_while(|(a, b)| a == b)
                .count()
        };
        let mut found: Vec<_> =
            places.iter().rev().take(OCCURRENCES).map(|&place| (matched(place), &self.tokens[place..])).collect();
        found.sort_by_key(|&(length, _)| std::cmp::Reverse(length));
        let mut seen = FxHashSet::default();
        found.retain(|(_, rest)| seen.insert(rest[0]));
        found
    }
}

pub(super) struct Lookup {
    corpus: Corpus,
}

impl Lookup {
    pub fn new(source: &[Token]) -> Self {
        Self { corpus: Corpus::new(source) }
    }
}

impl Drafter for Lookup {
    fn propose(&mut self, history: &[Token], draft: &mut Draft) -> Result<(), Error> {
        self.corpus.catch_up(history);
        if let Some(&(matched, rest)) = self.corpus.continuations(history).first() {
            // The longer the match, the longer it is likely to go on.
            draft.add_chain(&rest[..rest.len().min(2 * matched - 1).min(11)]);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_comes_first_and_each_next_token_once() {
        let mut corpus = Corpus::new(&[1, 2, 3, 9]);
        corpus.catch_up(&[7, 3, 8, 3, 8, 2, 3]);
        let found = corpus.continuations(&[2, 3]);
        let starts: Vec<_> = found.iter().map(|(length, rest)| (*length, rest[0])).collect();
        assert_eq!(starts, [(2, 9), (1, 8)]);
    }

    #[test]
    fn a_longer_match_guesses_further() {
        let guessed = |history: &[Token]| {
            let mut draft = Draft::new(100, 0);
            Lookup::new(&[]).propose(history, &mut draft).unwrap();
            draft.guesses().iter().map(|guess| guess.token).collect::<Vec<_>>()
        };
        assert_eq!(guessed(&[1, 2, 3, 4, 5, 6, 2]), [3]);
        assert_eq!(guessed(&[1, 2, 3, 4, 5, 6, 1, 2]), [3, 4, 5]);
        assert!(guessed(&[1, 2, 3]).is_empty());
    }
}
