//! Who goes first when a scheduler is shared by callers that must not hold each other up. None of it changes a result.

use std::time::Duration;

use rustc_hash::FxHashMap;

/// One place in this many is first offered to short requests.
const PLACES_PER_EXPRESS: usize = 4;
/// At about this depth, a token's attention costs as much as its products with the weights.
const DEPTH_OF_DOUBLE_COST: usize = 8192;
/// A request is slow if one step takes it this long outside the model, as an intricate grammar can.
pub(crate) const SLOW_STEP: Duration = Duration::from_millis(50);
/// While express requests run, one pass in this many has a slow request.
pub(crate) const PASSES_PER_SLOW_STEP: u64 = 16;

/// What a request asks of the scheduler, beside its own work.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Claim {
    /// The most memory that it can come to hold, which counts against [`Limits::memory`](crate::Limits::memory).
    pub bytes: usize,
    /// The requests of one caller have one number, and share what one request would get.
    pub group: usize,
    /// Whether it is sure to end within a few passes.
    pub is_short: bool,
}

/// Requests get their places in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Short, and the first of its group.
    Express,
    /// With the number of its group's requests that came before it.
    Ordinary(usize),
}

/// The priority of each of `claims`, which are in the order of their coming.
pub(crate) fn priorities(claims: impl Iterator<Item = Claim>, places: usize) -> Vec<Priority> {
    let mut express_left = places / PLACES_PER_EXPRESS;
    let mut group_sizes = FxHashMap::<usize, usize>::default();
    let mut priorities = Vec::new();
    for claim in claims {
        let size = group_sizes.entry(claim.group).or_default();
        if claim.is_short && *size == 0 && express_left > 0 {
            express_left -= 1;
            priorities.push(Priority::Express);
        } else {
            priorities.push(Priority::Ordinary(*size));
        }
        *size += 1;
    }
    priorities
}

/// The part of `memory` that requests may fill unless they are express.
pub fn ordinary_share(memory: usize) -> usize {
    memory - memory / 8
}

/// The part of `memory` that one group may fill, unless one of its requests needs more.
pub(crate) fn group_share(memory: usize) -> usize {
    memory / 2
}

/// What a pass may still take on. A pass with more would keep the next request waiting for longer, and gain little.
pub(crate) struct Allowance {
    /// In tokens at the start of a sequence.
    tokens: usize,
    /// For the work outside the model.
    time: Duration,
}

impl Allowance {
    pub const UNLIMITED: Self = Self { tokens: usize::MAX, time: Duration::MAX };

    /// Enough for a token and a guess in each of `places`, and for `prompt_tokens`.
    pub fn new(places: usize, prompt_tokens: usize) -> Self {
        Self { tokens: places.saturating_mul(2).saturating_add(prompt_tokens), time: 2 * SLOW_STEP }
    }

    pub fn is_spent(&self) -> bool {
        self.tokens == 0 || self.time.is_zero()
    }

    /// How many tokens at `depth` it has room for.
    pub fn tokens_at(&self, depth: usize) -> usize {
        self.tokens.div_ceil(cost_at(depth))
    }

    pub fn spend(&mut self, tokens: usize, depth: usize, time: Duration) {
        self.tokens = self.tokens.saturating_sub(tokens * cost_at(depth));
        self.time = self.time.saturating_sub(time);
    }
}

fn cost_at(depth: usize) -> usize {
    1 + depth / DEPTH_OF_DOUBLE_COST
}

#[cfg(test)]
mod tests {
    use super::Priority::{Express, Ordinary};
    use super::*;

    #[test]
    fn groups_take_turns_and_a_few_short_requests_go_first() {
        let claims = [(0, false), (0, false), (1, true), (1, true), (2, true), (0, false)];
        let claims = claims.map(|(group, is_short)| Claim { bytes: 0, group, is_short });
        let expected = [Ordinary(0), Ordinary(1), Express, Ordinary(1), Ordinary(0), Ordinary(2)];
        assert_eq!(priorities(claims.into_iter(), 4), expected);
        assert!(!priorities(claims.into_iter(), 3).contains(&Express));
    }
}
