//! Beam search and group (diverse) beam search, as transformers runs them.

use graph::{Batch, Node, Ticket, Token};

use crate::sequence::Sequence;
use crate::strategy::{Pass, Strategy};
use crate::{Beams, EarlyStopping, Error, Finish, Output};

struct Beam {
    sequence: Sequence,
    tip: Node,
    total: f32,
}

/// A search of its own width, with its own finished list. Plain beam search is one group.
struct Group {
    /// Empty once the group is done.
    live: Vec<Beam>,
    tickets: Vec<Ticket>,
    /// With their scores, best first.
    finished: Vec<(f32, Sequence)>,
}

/// A beam followed by a token.
struct Pair {
    beam: usize,
    token: Token,
    total: f32,
    noise: f32,
    logprob: f32,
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
    pub fn new(sequence: Sequence, tip: Node, settings: Beams, padding: Option<Token>) -> Self {
        let mut groups = Vec::new();
        for _ in 0..settings.groups {
            let mut live = Vec::new();
            if sequence.finish.is_none() {
                live.push(Beam { sequence: sequence.clone(), tip: tip.clone(), total: 0.0 });
            }
            groups.push(Group { live, tickets: Vec::new(), finished: Vec::new() });
        }
        Self { settings, groups, padding, empty: sequence }
    }
}

impl Group {
    /// The best pairs, in order. `taken` holds the tokens that earlier groups chose at this step.
    fn best_pairs(&mut self, settings: &Beams, pass: &Pass, taken: &[Token]) -> Result<Vec<Pair>, Error> {
        let end_tokens = self.live[0].sequence.sampler.settings().end_tokens.len();
        // Enough that the live slots can be filled even if every beam's best tokens end it.
        let count = (1 + end_tokens).max(2) * settings.count / settings.groups;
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
                let logprob = logits[token as usize] - normalizer;
                shortlist.offer(Pair { beam: index, token, total: beam.total + score, noise, logprob });
            }
        }
        Ok(shortlist.into_best())
    }

    /// Moves on by one token, and returns the tokens of the new live beams.
    fn step(&mut self, settings: &Beams, pass: &Pass, taken: &[Token]) -> Result<Vec<Token>, Error> {
        let width = settings.count / settings.groups;
        let grouped = settings.groups > 1;
        let length = self.live[0].sequence.tokens.len() + 1;
        let limit = self.live[0].sequence.limit.tokens;
        let score = |total: f32, length: usize| total / (length as f32).powf(settings.length_penalty);
        let pairs = self.best_pairs(settings, pass, taken)?;
        let mut next = Vec::new();
        for (rank, pair) in pairs.iter().enumerate() {
            let mut sequence = self.live[pair.beam].sequence.clone();
            sequence.push(pass.tokenizer, pair.token, || pair.logprob)?;
            // Group search treats beams at the length limit as live until its last test.
            if matches!(sequence.finish, Some(Finish::Eos | Finish::Stop)) || sequence.finish.is_some() && !grouped {
                if rank < width {
                    self.offer(score(pair.total, length), sequence, width);
                }
            } else {
                next.push(Beam { sequence, tip: self.live[pair.beam].tip.child(pair.token), total: pair.total });
            }
        }
        next.sort_by(|a, b| b.total.total_cmp(&a.total));
        next.truncate(width);
        let chosen = next.iter().map(|beam| beam.sequence.tokens[length - 1]).collect();

        let best = if grouped { pairs.first().map(|pair| pair.total) } else { next.first().map(|beam| beam.total) };
        let beaten = |worst: f32| match settings.early_stopping {
            EarlyStopping::AtOnce => true,
            EarlyStopping::Never if settings.length_penalty > 0.0 => {
                best.is_none_or(|best| score(best, limit) <= worst)
            }
            _ => best.is_none_or(|best| score(best, length) <= worst),
        };
        if self.finished.get(width - 1).is_some_and(|(worst, _)| beaten(*worst)) {
            next.clear();
        } else if length == limit {
            for beam in next.drain(..) {
                self.offer(score(beam.total, length), beam.sequence, width);
            }
        }
        self.live = next;
        Ok(chosen)
    }

    fn offer(&mut self, score: f32, sequence: Sequence, width: usize) {
        self.finished.insert(self.finished.partition_point(|(better, _)| *better >= score), (score, sequence));
        self.finished.truncate(width);
    }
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
        let mut finished: Vec<_> = self.groups.into_iter().flat_map(|group| group.finished).collect();
        finished.sort_by(|(a, _), (b, _)| b.total_cmp(a));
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
                shortlist.offer(Pair { beam: 0, token, total: total(token), noise: 0.0, logprob: 0.0 });
                assert!(shortlist.pairs.len() < 2 * count);
            }
            let mut expected: Vec<_> = (0..300).collect();
            expected.sort_by(|&a, &b| total(b).total_cmp(&total(a)));
            expected.truncate(count);
            assert_eq!(shortlist.into_best().iter().map(|pair| pair.token).collect::<Vec<_>>(), expected);
        }
    }
}
