//! Builds the tree of guesses with the most expected tokens for its cost, which may be no guess at all.

use graph::Token;

use super::cost::STEEPEST_SLOPE;
use super::draft::{Draft, Drafter, Verdict};
use super::experience::{Experience, SharedExperience};
use super::kinds::Kind;
use super::lookup::{Corpus, LONGEST_MATCH};
use super::successors::ORDER;
use crate::Error;

const MAX_GUESSES: usize = 15;
/// With more requests than this in a pass, rows are no longer cheap.
pub(crate) const MAX_OTHERS: usize = 3;
/// How much a prediction counts if it follows a wrong guess.
const OFF_PATH_WEIGHT: f32 = 0.5;

pub(super) struct Auto {
    own: Corpus,
    experience: SharedExperience,
    /// The tokens that it has seen generated, after a few of the prompt.
    output: Vec<Token>,
}

/// A guess that could join the tree.
struct Offer<'a> {
    parent: usize,
    /// The latest tokens, ending in the guess.
    context: Vec<Token>,
    /// What is left of the constraint's text, if the guesses so far follow it.
    plan: &'a [Token],
    probability: f32,
}

fn latest(tokens: &[Token], count: usize) -> &[Token] {
    &tokens[tokens.len().saturating_sub(count)..]
}

impl Auto {
    pub fn new(source: &[Token], experience: SharedExperience) -> Self {
        Self { own: Corpus::new(source), experience, output: Vec::new() }
    }

    /// Distinct tokens that may follow `context`, likeliest first. Each has the most reliable kind that suggests it.
    fn guesses(
        &self,
        experience: &Experience,
        context: &[Token],
        planned: Option<(Token, Kind)>,
    ) -> Vec<(Token, Kind)> {
        let mut all = Vec::from_iter(planned);
        for (rank, (length, rest)) in self.own.continuations(context).into_iter().take(2).enumerate() {
            all.push((rest[0], if rank == 0 { Kind::Own(length) } else { Kind::OwnSecond }));
        }
        // The table knows the shorter matches better.
        let earlier =
            experience.earlier.continuations(context).into_iter().next().filter(|(length, _)| *length > ORDER);
        all.extend(earlier.map(|(length, rest)| (rest[0], Kind::Earlier(length))));
        let predicted = experience.successors.predict(context);
        all.extend(predicted.into_iter().map(|(token, estimate)| (token, Kind::predicted(estimate))));
        all.sort_by(|a, b| experience.rates.of(b.1).total_cmp(&experience.rates.of(a.1)));
        let mut distinct: Vec<(Token, Kind)> = Vec::new();
        for guess in all {
            if distinct.iter().all(|known| known.0 != guess.0) {
                distinct.push(guess);
            }
        }
        distinct
    }

    /// What may follow `taken`, which is node `node` of the tree. A planned token is of kind `kind`.
    fn offers<'a>(&self, node: usize, taken: &Offer<'a>, kind: Kind) -> Vec<Offer<'a>> {
        let experience = &self.experience.borrow();
        let context = latest(&taken.context, LONGEST_MATCH);
        let mut left = 1.0f32;
        let offer = |(token, kind): (Token, Kind)| {
            let rate = experience.rates.of(kind).min(left);
            left -= rate;
            let plan = taken.plan.strip_prefix(&[token]).unwrap_or_default();
            Offer { parent: node, context: [context, &[token]].concat(), plan, probability: taken.probability * rate }
        };
        self.guesses(experience, context, taken.plan.first().map(|&token| (token, kind)))
            .into_iter()
            .map(offer)
            .collect()
    }

    /// Every kind is scored on every new token, guessed or not, so a kind that is not in use can recover.
    fn score_kinds(&self, history: &[Token], first_new: usize, draft: &Draft) {
        let mut plan = &draft.hint.tokens[..];
        for at in first_new..history.len() {
            let kind = if at == first_new { first_kind(draft) } else { Kind::Following };
            let guesses =
                self.guesses(&self.experience.borrow(), &history[..at], plan.first().map(|&token| (token, kind)));
            for (token, kind) in guesses {
                self.experience.borrow_mut().rates.record(kind, token == history[at]);
            }
            plan = plan.strip_prefix(&history[at..=at]).unwrap_or_default();
        }
    }
}

fn first_kind(draft: &Draft) -> Kind {
    if draft.hint.is_forced { Kind::Forced } else { Kind::Closing }
}

impl Drafter for Auto {
    fn propose(&mut self, history: &[Token], draft: &mut Draft) -> Result<(), Error> {
        self.own.catch_up(history);
        // The prompt's pass is not timed.
        let is_plain_due = !self.output.is_empty() && self.experience.borrow().cost.wants_plain_pass();
        if draft.others > MAX_OTHERS || is_plain_due {
            return Ok(());
        }
        let context = latest(history, LONGEST_MATCH).into();
        let root = Offer { parent: Draft::ROOT, context, plan: &draft.hint.tokens, probability: 1.0 };
        // Taking the likeliest offer each time gives the best tree of every size.
        let mut offers = self.offers(Draft::ROOT, &root, first_kind(draft));
        let mut taken = Vec::new();
        let mut expected = 1.0 + draft.others as f32;
        let rows = 1 + draft.others;
        let cost = |rows| self.experience.borrow().cost.of(rows);
        let mut best_speed = self.experience.borrow().cost.least_gain() * expected / cost(rows);
        let mut best_count = 0;
        while taken.len() < MAX_GUESSES
            && let Some(index) =
                (0..offers.len()).max_by(|&a, &b| offers[a].probability.total_cmp(&offers[b].probability))
        {
            let offer = offers.swap_remove(index);
            taken.push((offer.parent, offer.context[offer.context.len() - 1]));
            offers.extend(self.offers(taken.len(), &offer, Kind::Following));
            expected += offer.probability;
            let speed = expected / cost(rows + taken.len());
            // A guess that is so likely repays its row whatever has been measured.
            if speed > best_speed || offer.probability > STEEPEST_SLOPE {
                best_speed = best_speed.max(speed);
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
        let first_new = history.len() - path.len();
        // The first pass holds the prompt too, so its time says nothing.
        if self.output.is_empty() {
            self.output.extend(latest(&history[..first_new], LONGEST_MATCH));
        } else if draft.others <= MAX_OTHERS {
            let cost = &mut self.experience.borrow_mut().cost;
            cost.record(1 + draft.others, draft.guesses().len(), path.len() - 1, elapsed);
        }
        self.output.extend(&history[first_new..]);
        if draft.others <= MAX_OTHERS {
            self.score_kinds(history, first_new, draft);
        }
        let mut contexts = vec![latest(&history[..first_new], ORDER).to_vec()];
        for guess in draft.guesses() {
            contexts.push([latest(&contexts[guess.parent], ORDER - 1), &[guess.token]].concat());
        }
        for (node, context) in contexts.iter().enumerate() {
            if let Some(logits) = logits(node) {
                let weight = if path.contains(&node) { 1.0 } else { OFF_PATH_WEIGHT };
                self.experience.borrow_mut().successors.learn(context, logits, weight);
            }
        }
    }
}

impl Drop for Auto {
    fn drop(&mut self) {
        self.experience.borrow_mut().add_output(&self.output);
    }
}
