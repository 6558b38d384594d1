//! Lookahead decoding: Jacobi iteration over a window of future tokens fills a pool of n-grams to guess from.

use std::collections::VecDeque;

use graph::Token;
use rustc_hash::FxHashMap;

use super::draft::{Draft, Drafter, Verdict};
use crate::Error;

pub(super) struct Lookahead {
    width: usize,
    ngram: usize,
    candidates: usize,
    /// Oldest row first. Row 0 is a chain that starts with the newest token, and each column hangs from it.
    window: VecDeque<Vec<Token>>,
    /// The draft's node for the foot of each column, if it fitted.
    feet: Vec<Option<usize>>,
    /// For each token, the runs that may follow it, newest last.
    pool: FxHashMap<Token, VecDeque<Vec<Token>>>,
    /// How much of the history has had its n-grams pooled.
    pooled: usize,
}

impl Lookahead {
    pub fn new(width: usize, ngram: usize, candidates: usize, source: &[Token]) -> Self {
        let mut lookahead = Self {
            width,
            ngram,
            candidates,
            window: VecDeque::new(),
            feet: Vec::new(),
            pool: FxHashMap::default(),
            pooled: 0,
        };
        for ngram in source.windows(ngram) {
            lookahead.remember(ngram);
        }
        lookahead
    }

    fn remember(&mut self, ngram: &[Token]) {
        let runs = self.pool.entry(ngram[0]).or_default();
        runs.retain(|run| *run != ngram[1..]);
        runs.push_back(ngram[1..].into());
        if runs.len() > self.candidates {
            runs.pop_front();
        }
    }
}

impl Drafter for Lookahead {
    fn propose(&mut self, history: &[Token], draft: &mut Draft) -> Result<(), Error> {
        for ngram in history[self.pooled.saturating_sub(self.ngram - 1)..].windows(self.ngram) {
            self.remember(ngram);
        }
        self.pooled = history.len();
        let newest = history[history.len() - 1];
        for run in self.pool.get(&newest).into_iter().flatten() {
            draft.add_chain(run);
        }

        if self.window.is_empty() {
            // Any tokens will do to start from; the iteration replaces them.
            self.window.push_back(history.iter().copied().cycle().take(self.width).collect());
        }
        self.window[0][0] = newest;
        self.feet.clear();
        let mut top = Some(Draft::ROOT);
        for column in 0..self.width {
            if column > 0 {
                top = top.and_then(|left| draft.add_unread(left, self.window[0][column]));
            }
            let mut cells = self.window.iter().skip(1).map(|row| row[column]);
            let foot = top.and_then(|top| cells.try_fold(top, |above, token| draft.add_unread(above, token)));
            if let Some(foot) = foot {
                draft.read(foot);
            }
            self.feet.push(foot);
        }
        Ok(())
    }

    fn observe(&mut self, verdict: &Verdict) {
        let predicted = self.feet.iter().map(|&foot| Some(kernels::argmax((verdict.logits)(foot?)?) as Token));
        // Near the length limit the window no longer fits, and stays as it is.
        let Some(row) = predicted.collect() else { return };
        self.window.push_back(row);
        if self.window.len() == self.ngram {
            for column in 0..self.width {
                self.remember(&self.window.iter().map(|row| row[column]).collect::<Vec<_>>());
            }
            self.window.pop_front();
        }
    }
}
