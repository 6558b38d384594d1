//! chrF (Popović, 2015) over a corpus, with sacrebleu's defaults: up to six characters, no spaces, and beta 2.

use std::collections::HashMap;

const MAX_ORDER: usize = 6;
const BETA_SQUARED: f64 = 4.0;

#[derive(Clone, Copy, Default)]
struct Counts {
    given: usize,
    expected: usize,
    matched: usize,
}

#[derive(Default)]
pub(crate) struct Chrf {
    orders: [Counts; MAX_ORDER],
}

fn without_spaces(text: &str) -> Vec<char> {
    // Python counts the four separators as white space too.
    text.chars().filter(|character| !character.is_whitespace() && !('\x1c'..='\x1f').contains(character)).collect()
}

impl Chrf {
    pub fn add(&mut self, given: &str, expected: &str) {
        let given = without_spaces(given);
        let expected = without_spaces(expected);
        // A right answer that is shorter than the order says nothing about the n-grams of that order.
        for (order, counts) in (1..=expected.len()).zip(&mut self.orders) {
            let mut unmatched = HashMap::<_, usize>::new();
            for ngram in expected.windows(order) {
                *unmatched.entry(ngram).or_default() += 1;
                counts.expected += 1;
            }
            for ngram in given.windows(order) {
                counts.given += 1;
                if let Some(left @ 1..) = unmatched.get_mut(ngram) {
                    *left -= 1;
                    counts.matched += 1;
                }
            }
        }
    }

    /// From 0 to 100.
    pub fn score(&self) -> f64 {
        let orders: Vec<_> = self.orders.iter().filter(|counts| counts.given > 0 && counts.expected > 0).collect();
        let mean = |whole: fn(&Counts) -> usize| {
            orders.iter().map(|counts| counts.matched as f64 / whole(counts) as f64).sum::<f64>() / orders.len() as f64
        };
        if orders.iter().all(|counts| counts.matched == 0) {
            return 0.0;
        }
        let precision = mean(|counts| counts.given);
        let recall = mean(|counts| counts.expected);
        100.0 * (1.0 + BETA_SQUARED) * precision * recall / (BETA_SQUARED * precision + recall)
    }
}
