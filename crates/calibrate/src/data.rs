//! The passages to calibrate on, and those that are held out.

use std::collections::HashSet;

use graph::Passage;

/// Passages share a graph up to this many tokens.
const PART_TOKENS: usize = 512;
/// A token tells nothing new if it has come after the same few tokens before.
const CONTEXT_TOKENS: usize = 6;

/// What a model is calibrated on.
#[derive(Default)]
pub struct Data {
    /// These give the statistics that the weights are fitted to.
    pub fitted: Vec<Passage>,
    /// These say how far to trust each fit, and how good the result is.
    pub held_out: Vec<Passage>,
}

/// The tokens that tell something new.
pub fn distinct_tokens(passages: &[Passage]) -> usize {
    let mut seen = HashSet::new();
    for Passage { prompt, answer, .. } in passages {
        let tokens = [&prompt[..], answer].concat();
        seen.extend((1..=tokens.len()).map(|end| tokens[end.saturating_sub(CONTEXT_TOKENS)..end].to_vec()));
    }
    seen.len()
}

/// Runs of `passages` that each make one graph.
pub(crate) fn parts(mut passages: &[Passage]) -> Vec<&[Passage]> {
    let mut parts = Vec::new();
    while !passages.is_empty() {
        let mut total = 0;
        let fitting = passages.iter().take_while(|passage| {
            total += passage.tokens();
            total <= PART_TOKENS
        });
        let (part, rest) = passages.split_at(fitting.count().max(1));
        parts.push(part);
        passages = rest;
    }
    parts
}
