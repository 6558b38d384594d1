//! Beam search and group (diverse) beam search, as transformers runs them.

use std::collections::HashSet;

use graph::{Batch, Node, Ticket, Token};

use crate::distinct::{Spellings, TextKey};
use crate::sequence::Sequence;
use crate::strategy::{Pass, Strategy};
use crate::{Beams, EarlyStopping, Error, Finish, Output};

/// In a search for distinct texts, the least number of pairs to try at a step, and the most beams to keep in reserve.
const WIDE_SHORTLIST: usize = 64;
const RESERVE: usize = 256;

struct Beam {
    sequence: Sequence,
    tip: Node,
    total: f32,
    /// Only a search for distinct texts keeps this up.
    text: TextKey,
}

/// A search of its own width, with its own finished list. Plain beam search is one group.
struct Group {
    /// Empty once the group is done.
    live: Vec<Beam>,
    tickets: Vec<Ticket>,
    /// With their scores, best first.
    finished: Vec<(f32, Sequence)>,
    /// Only in a search for distinct texts.
    spellings: Option<Spellings>,
    /// There, the best beams that found no place. They take those that other spellings of a text leave empty.
    reserve: Vec<Beam>,
}

/// A beam followed by a token.
struct Pair {
    beam: usize,
    token: Token,
    total: f32,
    noise: f32,
    /// What turns the beam's logits into log-probabilities.
    normalizer: f32,
}

impl Pair {
    fn rank(&self) -> f32 {
        self.total + self.noise
    }
}

/// The best `count` of the pairs offered, of which the earlier wins a tie. It never holds more than twice as many.
struct Shortlist {
    count: usize,
    pairs: Vec<Pair>,
    /// `count` pairs are known to rank at least this high.
    floor: f32,
}

impl Shortlist {
    fn new(count: usize) -> Self {
        Self { count, pairs: Vec::new(), floor: f32::NEG_INFINITY }
    }

    fn offer(&mut self, pair: Pair) {
        if pair.rank() < self.floor {
            return;
        }
        self.pairs.push(pair);
        if self.pairs.len() == 2 * self.count {
            self.trim();
            self.floor = self.pairs[self.count - 1].rank();
        }
    }

    fn trim(&mut self) {
        self.pairs.sort_by(|a, b| b.rank().total_cmp(&a.rank()));
        self.pairs.truncate(self.count);
    }

    fn into_best(mut self) -> Vec<Pair> {
        self.trim();
        self.pairs
    }
}

pub(crate) struct BeamSearch {
    settings: Beams,
    groups: Vec<Group>,
    /// What a group that is done counts as choosing.
    padding: Option<Token>,
    /// The result if no sequence finishes.
    empty: Sequence,
}

impl BeamSearch {
    pub fn new(sequence: Sequence, tip: Node, settings: Beams, padding: Option<Token>, is_distinct: bool) -> Self {
        let mut groups = Vec::new();
        for _ in 0..settings.groups {
            let mut live = Vec::new();
            if sequence.finish.is_none() {
                live.push(Beam { sequence: sequence.clone(), tip: tip.clone(), total: 0.0, text: TextKey::default() });
            }
            let spellings = is_distinct.then(Spellings::default);
            groups.push(Group { live, tickets: Vec::new(), finished: Vec::new(), spellings, reserve: Vec::new() });
        }
        Self { settings, groups, padding, empty: sequence }
    }
}

impl Group {
    /// The best pairs, in order. `taken` holds the tokens that earlier groups chose at this step.
    fn best_pairs(&mut self, settings: &Beams, pass: &Pass, taken: &[Token]) -> Result<Vec<Pair>, Error> {
        let end_tokens = self.live[0].sequence.sampler.settings().end_tokens.len();
        // Enough that the live slots can be filled even if every beam's best tokens end it.
        let mut count = (1 + end_tokens).max(2) * settings.count / settings.groups;
        if self.spellings.is_some() {
            count = WIDE_SHORTLIST.max(4 * count);
        }
        let mut shortlist = Shortlist::new(count);
        let mut scores = Vec::new();
        for (index, (beam, &ticket)) in self.live.iter_mut().zip(&self.tickets).enumerate() {
            let logits = pass.outputs.logits(ticket)?;
            let normalizer = kernels::log_sum_exp(logits);
            scores.clear();
            scores.extend(logits.iter().map(|logit| logit - normalizer));
            for &token in taken {
                scores[token as usize] -= settings.diversity_penalty;
            }
            let floor = shortlist.floor;
            let promising = |score: f32| beam.total + score >= floor;
            for (token, score, noise) in beam.sequence.sampler.continuations_if(&mut scores, count, index, promising)? {
                shortlist.offer(Pair { beam: index, token, total: beam.total + score, noise, normalizer });
            }
        }
        Ok(shortlist.into_best())
    }

    /// Moves on by one token, and returns the tokens of the new live beams.
    fn step(&mut self, settings: &Beams, pass: &Pass, taken: &[Token]) -> Result<Vec<Token>, Error> {
        let width = settings.count / settings.groups;
        let grouped = settings.groups > 1;
        let limit = self.live[0].sequence.limit.tokens;
        let score = |total: f32, length: usize| total / kernels::maths::pow(length as f32, settings.length_penalty);
        let pairs = self.best_pairs(settings, pass, taken)?;
        let best_pair = pairs.first().map(|pair| (pair.total, self.live[pair.beam].sequence.tokens.len() + 1));
        let mut next = Vec::new();
        for (rank, pair) in pairs.iter().enumerate() {
            let Some(beam) = self.follow(pair, pass)? else { continue };
            let finish = beam.sequence.finish;
            // Group search treats beams at the length limit as live until its last test.
            if !matches!(finish, Some(Finish::Eos | Finish::Stop)) && (finish.is_none() || grouped) {
                next.push(beam);
            } else if rank < width || self.spellings.is_some() {
                self.offer(score(beam.total, beam.sequence.tokens.len()), beam.sequence, width);
            }
        }
        next.sort_by(|a, b| b.total.total_cmp(&a.total));
        self.settle_places(&mut next, width, settings.returned);
        let chosen = next.iter().filter_map(|beam| beam.sequence.tokens.last().copied()).collect();

        let best = if grouped { best_pair } else { next.first().map(|beam| (beam.total, beam.sequence.tokens.len())) };
        let beaten = |worst: f32| match settings.early_stopping {
            EarlyStopping::AtOnce => true,
            EarlyStopping::Never if settings.length_penalty > 0.0 => {
                best.is_none_or(|(total, _)| score(total, limit) <= worst)
            }
            _ => best.is_none_or(|(total, length)| score(total, length) <= worst),
        };
        if self.finished.get(width - 1).is_some_and(|(worst, _)| beaten(*worst)) {
            next.clear();
        }
        for beam in next.extract_if(.., |beam| beam.sequence.tokens.len() == limit) {
            self.offer(score(beam.total, limit), beam.sequence, width);
        }
        self.live = next;
        Ok(chosen)
    }

    /// The beam that `pair` makes, unless it is a worse spelling of a text that the search has seen.
    fn follow(&mut self, pair: &Pair, pass: &Pass) -> Result<Option<Beam>, Error> {
        let parent = &self.live[pair.beam];
        let mut text = parent.text;
        if let Some(spellings) = &mut self.spellings {
            text = text.followed_by(&pass.tokenizer.bytes(pair.token));
            if text != parent.text && !spellings.offer(text, pair.total) {
                return Ok(None);
            }
        }
        let mut sequence = parent.sequence.clone();
        sequence.push(pass.tokenizer, pair.token, pass.outputs.logits(self.tickets[pair.beam])?, || pair.normalizer)?;
        Ok(Some(Beam { sequence, tip: parent.tip.child(pair.token), total: pair.total, text }))
    }

    /// Cuts `next`, which is in order, to `width` beams. A search that lacks `wanted` texts fills it up from its reserve.
    fn settle_places(&mut self, next: &mut Vec<Beam>, width: usize, wanted: usize) {
        let surplus = next.split_off(width.min(next.len()));
        let Some(spellings) = &self.spellings else { return };
        self.reserve.extend(surplus);
        self.reserve.retain(|beam| !spellings.is_beaten(beam.text, beam.total));
        self.reserve.sort_by(|a, b| b.total.total_cmp(&a.total));
        self.reserve.truncate(RESERVE);
        if self.finished.len() < wanted.min(width) {
            next.extend(self.reserve.drain(..self.reserve.len().min(width - next.len())));
            next.sort_by(|a, b| b.total.total_cmp(&a.total));
        }
    }

    fn offer(&mut self, score: f32, sequence: Sequence, width: usize) {
        self.finished.insert(self.finished.partition_point(|(better, _)| *better >= score), (score, sequence));
        if self.spellings.is_some() {
            keep_first_of_each_text(&mut self.finished);
        }
        self.finished.truncate(width);
    }
}

fn keep_first_of_each_text(finished: &mut Vec<(f32, Sequence)>) {
    let mut texts = HashSet::new();
    finished.retain(|(_, sequence)| texts.insert(sequence.stream.text().to_owned()));
}

impl Strategy for BeamSearch {
    fn extend(&mut self, batch: &mut Batch, _others: usize) -> Result<(), Error> {
        for group in &mut self.groups {
            group.tickets = group.live.iter().map(|beam| batch.read(&beam.tip)).collect();
        }
        Ok(())
    }

    fn consume(&mut self, pass: &Pass) -> Result<(), Error> {
        let mut taken = Vec::new();
        for group in &mut self.groups {
            if group.live.is_empty() {
                taken.extend(self.padding.iter().cycle().take(self.settings.count / self.settings.groups));
            } else {
                taken.extend(group.step(&self.settings, pass, &taken)?);
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.groups.iter().all(|group| group.live.is_empty())
    }

    fn finish(self: Box<Self>) -> (Vec<Output>, Option<Node>) {
        let returned = if self.is_done() { self.settings.returned } else { 0 };
        let is_distinct = self.groups.iter().any(|group| group.spellings.is_some());
        let mut finished: Vec<_> = self.groups.into_iter().flat_map(|group| group.finished).collect();
        finished.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        if is_distinct {
            keep_first_of_each_text(&mut finished);
        }
        let outputs: Vec<_> =
            finished.into_iter().take(returned).map(|(score, sequence)| sequence.into_output(Some(score))).collect();
        (if outputs.is_empty() { vec![self.empty.into_output(None)] } else { outputs }, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortlist_equals_a_stable_sort_of_everything() {
        let total = |token: u32| (token * 7919 % 23) as f32;
        for count in [1, 2, 5, 40, 500] {
            let mut shortlist = Shortlist::new(count);
            for token in 0..300 {
                shortlist.offer(Pair { beam: 0, token, total: total(token), noise: 0.0, normalizer: 0.0 });
                assert!(shortlist.pairs.len() < 2 * count);
            }
            let mut expected: Vec<_> = (0..300).collect();
            expected.sort_by(|&a, &b| total(b).total_cmp(&total(a)));
            expected.truncate(count);
            assert_eq!(shortlist.into_best().iter().map(|pair| pair.token).collect::<Vec<_>>(), expected);
        }
    }
}
