//! The log-probabilities that a sequence records.

use graph::Token;

use crate::{Finish, Output, Request};

/// Logits take much memory, so a request that scores reads at most this many rows of them in a pass.
pub const MAX_READS_PER_PASS: usize = 128;

/// How many rows of logits such a request reads in a pass that it shares with `others`.
pub(crate) fn reads_per_pass(others: usize) -> usize {
    (4 * MAX_READS_PER_PASS / (others + 1)).clamp(16, MAX_READS_PER_PASS)
}

/// A generated token with its log-probability.
#[derive(Debug)]
pub struct Step {
    /// The token.
    pub token: Token,
    /// Its log-probability.
    pub logprob: f32,
    /// The likeliest tokens in its place with theirs, best first.
    pub top: Vec<(Token, f32)>,
}

#[derive(Clone)]
pub(crate) struct Logprobs {
    /// Of the sequence's own tokens.
    pub own: Vec<f32>,
    is_own_wanted: bool,
    /// Of the `top_count` likeliest tokens at each step.
    top: Vec<Vec<(Token, f32)>>,
    top_count: usize,
    /// How many steps have been given out.
    released: usize,
}

impl Logprobs {
    pub fn new(request: &Request) -> Self {
        Self {
            own: Vec::new(),
            is_own_wanted: request.logprobs,
            top: Vec::new(),
            top_count: request.top_logprobs,
            released: 0,
        }
    }

    pub fn are_wanted(&self) -> bool {
        self.is_own_wanted || self.top_count > 0
    }

    /// Records a step. `normalizer` is what turns `logits` into log-probabilities.
    pub fn push(&mut self, token: Token, logits: &[f32], normalizer: f32) {
        self.own.push(logits[token as usize] - normalizer);
        if self.top_count > 0 {
            let best = kernels::top_k(logits, self.top_count);
            self.top.push(best.into_iter().map(|(token, logit)| (token, logit - normalizer)).collect());
        }
    }

    /// The steps since the last call, if they were asked for. `tokens` are all of the sequence's.
    pub fn release(&mut self, tokens: &[Token]) -> Vec<Step> {
        let new = std::mem::replace(&mut self.released, self.own.len())..self.own.len();
        let step = |index: usize| Step {
            token: tokens[index],
            logprob: self.own[index],
            top: self.top.get(index).cloned().unwrap_or_default(),
        };
        if self.is_own_wanted { new.map(step).collect() } else { Vec::new() }
    }

    /// The likeliest tokens at each step, if they were asked for.
    pub fn take_top(&mut self) -> Option<Vec<Vec<(Token, f32)>>> {
        (self.top_count > 0).then(|| std::mem::take(&mut self.top))
    }

    /// An output of these `tokens`, with the log-probabilities that were asked for and no text.
    pub fn into_output(mut self, tokens: Vec<Token>, finish: Finish) -> Output {
        Output {
            top_logprobs: self.take_top(),
            logprobs: self.is_own_wanted.then_some(self.own),
            ..Output::of_tokens(tokens, finish)
        }
    }
}
