//! Builds the tree of guesses with the most expected tokens for its cost, which may be no guess at all.

use graph::Token;
use rustc_hash::FxHashMap;

use super::cost::{Cost, HitRate};
use super::draft::{Draft, Drafter, Verdict};
use super::lookup::{Corpus, LONGEST_MATCH};
use crate::Error;

const MAX_GUESSES: usize = 15;
/// With more requests than this in a pass, rows are no longer cheap.
const MAX_OTHERS: usize = 3;
const PREDICTIONS_KEPT: usize = 3;

/// The kinds of guess, each with its own hit rate: first the best match of each length, then these.
const SECOND_MATCH: usize = LONGEST_MATCH;
const PREDICTED: usize = SECOND_MATCH + 1;
const STARTING_RATES: [f32; PREDICTED + PREDICTIONS_KEPT] =
    [0.2, 0.35, 0.5, 0.6, 0.7, 0.75, 0.8, 0.82, 0.85, 0.87, 0.88, 0.93, 0.08, 0.2, 0.08, 0.05];

pub(super) struct Auto {
    corpus: Corpus,
    /// The model's best predictions the last time it saw each token, in a right guess or a wrong one.
    predictions: FxHashMap<Token, Vec<Token>>,
    rates: [HitRate; STARTING_RATES.len()],
    cost: Cost,
}

/// A guess that could join the tree.
struct Offer {
    parent: usize,
    /// The latest tokens, ending in the guess.
    context: Vec<Token>,
    probability: f32,
}

impl Auto {
    pub fn new(source: &[Token]) -> Self {
        let rates = STARTING_RATES.map(HitRate::starting_at);
        Self { corpus: Corpus::new(source), predictions: FxHashMap::default(), rates, cost: Cost::default() }
    }

    /// Distinct tokens that may follow `context`, each with its kind.
    fn guesses(&self, context: &[Token]) -> Vec<(Token, usize)> {
        let matches = self.corpus.continuations(context).into_iter().take(2).enumerate();
        let mut guesses: Vec<_> = matches
            .map(|(rank, (length, rest))| (rest[0], if rank == 0 { length - 1 } else { SECOND_MATCH }))
            .collect();
        for (&token, kind) in self.predictions.get(&context[context.len() - 1]).into_iter().flatten().zip(PREDICTED..) {
            if guesses.iter().all(|&(guessed, _)| guessed != token) {
                guesses.push((token, kind));
            }
        }
        guesses
    }

    fn offers(&self, parent: usize, context: &[Token], reach: f32) -> Vec<Offer> {
        let context = &context[context.len().saturating_sub(LONGEST_MATCH)..];
        let mut left = 1.0f32;
        let offer = |(token, kind): (Token, usize)| {
            let rate = self.rates[kind].get().min(left);
            left -= rate;
            Offer { parent, context: [context, &[token]].concat(), probability: reach * rate }
        };
        self.guesses(context).into_iter().map(offer).collect()
    }
}

impl Drafter for Auto {
    fn propose(&mut self, history: &[Token], draft: &mut Draft) -> Result<(), Error> {
        self.corpus.catch_up(history);
        if draft.others > MAX_OTHERS {
            return Ok(());
        }
        // Taking the likeliest offer each time gives the best tree of every size.
        let mut offers = self.offers(Draft::ROOT, history, 1.0);
        let mut taken = Vec::new();
        let mut expected = 1.0 + draft.others as f32;
        let rows = 1 + draft.others;
        let mut best_speed = expected / self.cost.of(rows);
        let mut best_count = 0;
        while taken.len() < MAX_GUESSES
            && let Some(index) =
                (0..offers.len()).max_by(|&a, &b| offers[a].probability.total_cmp(&offers[b].probability))
        {
            let offer = offers.swap_remove(index);
            taken.push((offer.parent, offer.context[offer.context.len() - 1]));
            offers.extend(self.offers(taken.len(), &offer.context, offer.probability));
            expected += offer.probability;
            let speed = expected / self.cost.of(rows + taken.len());
            if speed > best_speed {
                best_speed = speed;
                best_count = taken.len();
            }
        }
        let mut nodes = vec![Some(Draft::ROOT)];
        for &(parent, token) in &taken[..best_count] {
            nodes.push(nodes[parent].and_then(|parent| draft.add(parent, token)));
        }
        Ok(())
    }

    fn observe(&mut self, &Verdict { history, draft, path, logits, elapsed }: &Verdict) {
        if draft.others > MAX_OTHERS {
            return;
        }
        self.cost.record(1 + draft.others + draft.guesses().len(), elapsed);
        // Every kind is scored on every new token, guessed or not, so a kind that is not in use can recover.
        let first_new = history.len() - path.len();
        for at in first_new..history.len() {
            for (token, kind) in self.guesses(&history[..at]) {
                self.rates[kind].record(token == history[at]);
            }
        }
        let tokens = [history[first_new - 1]].into_iter().chain(draft.guesses().iter().map(|guess| guess.token));
        for (node, token) in tokens.enumerate() {
            if let Some(logits) = logits(node) {
                self.predictions.insert(
                    token,
                    kernels::top_k(logits, PREDICTIONS_KEPT).into_iter().map(|(token, _)| token).collect(),
                );
            }
        }
    }
}
