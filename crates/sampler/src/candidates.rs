//! The tokens still in the running, best first, and the draw among them.

use crate::{Error, Token};

pub(crate) struct Candidates {
    pub scored: Vec<(Token, f32)>,
    /// No rule leaves fewer than this.
    pub least: usize,
}

impl Candidates {
    /// The best `count` tokens that are not banned. This spares a full sort.
    pub fn best(scores: &[f32], count: usize, keep_ties: bool, least: usize) -> Result<Self, Error> {
        let count = count.max(least);
        let mut scored = kernels::top_k(scores, count.saturating_add(1));
        if keep_ties && scored.len() > count && scored[count].1 == scored[count - 1].1 {
            scored = kernels::top_k(scores, scores.iter().filter(|&&score| score >= scored[count].1).count());
        }
        let mut candidates = Self { scored, least };
        candidates.top_k(count, keep_ties);
        candidates.check_best()?;
        Ok(candidates)
    }

    pub fn divide(&mut self, temperature: f32) -> Result<(), Error> {
        for (_, score) in &mut self.scored {
            *score /= temperature;
        }
        self.check_best()
    }

    /// Every rule measures from the best score.
    fn check_best(&self) -> Result<(), Error> {
        match self.scored.first() {
            Some((_, best)) if best.is_finite() => Ok(()),
            _ => Err(Error::Overflow),
        }
    }

    pub fn write_back(&self, scores: &mut [f32]) {
        scores.fill(f32::NEG_INFINITY);
        for &(token, score) in self.scored.iter() {
            scores[token as usize] = score;
        }
    }

    pub fn probabilities(&self) -> Vec<f64> {
        let weights: Vec<_> =
            self.scored.iter().map(|(_, score)| libm::exp(f64::from(score - self.scored[0].1))).collect();
        let total: f64 = weights.iter().sum();
        weights.into_iter().map(|weight| weight / total).collect()
    }

    pub fn keep(&mut self, count: usize) {
        self.scored.truncate(count.max(self.least));
    }

    pub fn keep_from(&mut self, floor: f32) {
        self.keep(self.scored.partition_point(|&(_, score)| score >= floor));
    }

    pub fn top_k(&mut self, count: usize, keep_ties: bool) {
        match self.scored.get(count - 1) {
            Some(&(_, last)) if keep_ties => self.keep_from(last),
            _ => self.keep(count),
        }
    }

    /// The index of the token that `uniform`, from 0 to 1, falls on.
    pub fn draw(&self, uniform: f64) -> usize {
        count_to_reach(self.probabilities(), uniform).min(self.scored.len()) - 1
    }

    /// How many tokens Mirostat keeps so that the surprise stays under `bound` bits.
    pub fn mirostat_count(&self, version: u8, bound: f32, vocabulary: usize) -> usize {
        let probabilities = self.probabilities();
        let bound = f64::from(bound);
        if version == 2 {
            return probabilities.partition_point(|&probability| -libm::log2(probability) <= bound);
        }
        // Version 1 fits Zipf's exponent to the hundred most likely tokens.
        let steps = self
            .scored
            .windows(2)
            .take(99)
            .zip(1..)
            .map(|(pair, rank)| (libm::log(1.0 + 1.0 / f64::from(rank)), f64::from(pair[0].1 - pair[1].1)));
        let (products, squares) =
            steps.fold((0.0, 0.0), |sums, (rank, drop)| (sums.0 + rank * drop, sums.1 + rank * rank));
        let exponent = products / squares;
        let power = (exponent - 1.0) * libm::exp2(bound) / (1.0 - libm::pow(vocabulary as f64, 1.0 - exponent));
        libm::pow(power, 1.0 / exponent) as usize
    }
}

/// The length of the shortest start of `probabilities` with at least `mass`; one more than all, if there is none.
pub(crate) fn count_to_reach(probabilities: impl IntoIterator<Item = f64>, mass: f64) -> usize {
    let mut total = 0.0;
    let short = probabilities.into_iter().take_while(|probability| {
        total += probability;
        total < mass
    });
    short.count() + 1
}
