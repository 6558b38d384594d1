//! The figures of answers that are sets, scores or rankings.

use std::collections::BTreeMap;

use crate::{Finding, Metric};

/// How many of a ranking's first passages count.
const DEPTH: usize = 10;

#[derive(Default)]
pub(crate) struct Figures {
    /// The members of all sets: those that were given, those that are right, and those that are both.
    members: [usize; 3],
    /// Each score, and the right one.
    numbers: Vec<[f64; 2]>,
    /// Their indices, for each query.
    queries: BTreeMap<u64, Vec<usize>>,
    /// Each query's recall and nDCG.
    rankings: Vec<[f64; 2]>,
}

/// The recall and the nDCG of passages that have these ranks and gains, as in trec_eval. `None` if there are none.
fn judge_ranking(mut found: Vec<(usize, f64)>) -> Option<[f64; 2]> {
    let discounted = |(rank, gain): (usize, f64)| if rank < DEPTH { gain / libm::log2(rank as f64 + 2.0) } else { 0.0 };
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    let ideal: f64 = found.iter().map(|(_, gain)| *gain).enumerate().map(discounted).sum();
    let recall = found.iter().filter(|(rank, _)| *rank < DEPTH).count() as f64 / found.len() as f64;
    (!found.is_empty()).then(|| [recall, found.into_iter().map(discounted).sum::<f64>() / ideal])
}

fn mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().sum::<f64>() / values.count() as f64
}

fn correlation([a, b]: [Vec<f64>; 2]) -> f64 {
    let [a, b] = [a, b].map(|values| {
        let centre = mean(values.iter().copied());
        Vec::from_iter(values.iter().map(|value| value - centre))
    });
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()
}

/// Equal values share the mean of their ranks.
fn ranks(values: Vec<f64>) -> Vec<f64> {
    let mut sorted = values.clone();
    sorted.sort_by(f64::total_cmp);
    let rank =
        |value: f64| sorted.partition_point(|&other| other < value) + sorted.partition_point(|&other| other <= value);
    values.into_iter().map(|value| rank(value) as f64 / 2.0).collect()
}

impl Figures {
    /// Takes a row, and gives whether it is right and its part of [`Kind::mean_of_rows`](crate::Kind).
    pub fn add(&mut self, finding: &Finding) -> (bool, Option<f64>) {
        match finding {
            Finding::Set { given, expected } => {
                let counts = [given.len(), expected.len(), given.intersection(expected).count()];
                self.members.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
                (given == expected, None)
            }
            &Finding::Number { given, expected, query } => {
                query.into_iter().for_each(|query| self.queries.entry(query).or_default().push(self.numbers.len()));
                self.numbers.push([given, expected]);
                (false, Some((given - expected).abs()))
            }
            Finding::Ranks(ranks) => {
                let judged = judge_ranking(ranks.iter().map(|&rank| (rank, 1.0)).collect()).unwrap_or_default();
                self.rankings.push(judged);
                (ranks.contains(&0), Some(judged[1]))
            }
        }
    }

    /// Those of searches, or else of the queries that have several scored passages.
    fn all_rankings(&self) -> Vec<[f64; 2]> {
        // In data on the likeness of two sentences, a few first ones repeat by chance.
        let are_rankings = self.numbers.len() >= 2 * self.queries.len();
        let judge = |indices: &Vec<usize>| {
            let mut scored: Vec<_> = indices.iter().map(|&index| self.numbers[index]).collect();
            scored.sort_by(|a, b| b[0].total_cmp(&a[0]));
            judge_ranking(scored.iter().map(|[_, gain]| *gain).enumerate().filter(|(_, gain)| *gain > 0.0).collect())
        };
        self.queries.values().filter(|_| are_rankings).filter_map(judge).chain(self.rankings.clone()).collect()
    }

    pub fn value(&self, metric: Metric) -> Option<f64> {
        let [given, expected, both] = self.members.map(|count| count as f64);
        let errors = self.numbers.iter().map(|[given, expected]| (given - expected).abs());
        let columns = || [0, 1].map(|side| Vec::from_iter(self.numbers.iter().map(|pair| pair[side])));
        let value = match metric {
            Metric::Precision => both / given.max(1.0),
            Metric::Recall => both / expected,
            Metric::F1 => 2.0 * both / (given + expected),
            Metric::Rmse => mean(errors.map(|error| error * error)).sqrt(),
            Metric::Mae => mean(errors),
            Metric::Pearson => correlation(columns()),
            Metric::Spearman => correlation(columns().map(ranks)),
            Metric::RecallAt10 => mean(self.all_rankings().iter().map(|[recall, _]| *recall)),
            Metric::NdcgAt10 => mean(self.all_rankings().iter().map(|[_, gain]| *gain)),
            _ => return None,
        };
        value.is_finite().then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(figures: &Figures, metric: Metric) -> f64 {
        (figures.value(metric).unwrap() * 1e4).round() / 1e4
    }

    /// The expected values are scipy's and scikit-learn's.
    #[test]
    fn scores_have_the_usual_figures() {
        let mut figures = Figures::default();
        for (given, expected) in [(0.1, 3.0), (0.2, 0.0), (0.3, 0.0), (4.0, 1.0), (70.0, 2.0)] {
            figures.add(&Finding::Number { given, expected, query: Some(7) });
        }
        let metrics = [Metric::Rmse, Metric::Mae, Metric::Pearson, Metric::Spearman, Metric::NdcgAt10];
        assert_eq!(metrics.map(|metric| rounded(&figures, metric)), [30.4681, 14.88, 0.3406, -0.0513, 0.7962]);
    }

    #[test]
    fn a_passage_beyond_the_tenth_is_not_found() {
        let mut figures = Figures::default();
        assert!(!figures.add(&Finding::Ranks(vec![2, 10])).0);
        assert_eq!([Metric::RecallAt10, Metric::NdcgAt10].map(|metric| rounded(&figures, metric)), [0.5, 0.3066]);
    }
}
