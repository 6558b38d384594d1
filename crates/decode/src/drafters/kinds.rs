//! The kinds of guess that `auto` makes, and how often each has been right.

use rustc_hash::FxHashMap;

use super::cost::HitRate;
use super::lookup::LONGEST_MATCH;

const ESTIMATE_STEPS: f32 = 12.0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// What followed the longest match in the request's own text, by the length of that match.
    Own(usize),
    /// What followed the second longest.
    OwnSecond,
    /// What followed the longest match in earlier outputs.
    Earlier(usize),
    /// From the table of successors, by the step that its estimate is in.
    Predicted(u8),
    /// The first token of what a constraint forces.
    Forced,
    /// The first token of what it would force if the current string or number ended here.
    Closing,
    /// A later token of either.
    Following,
}

impl Kind {
    /// Small estimates are the common ones, so their steps are finer.
    pub fn predicted(estimate: f32) -> Self {
        Self::Predicted((estimate.sqrt() * ESTIMATE_STEPS) as u8)
    }

    fn starting_rate(self) -> f32 {
        const BY_LENGTH: [f32; LONGEST_MATCH] = [0.15, 0.3, 0.45, 0.6, 0.7, 0.75, 0.8, 0.82, 0.85, 0.87, 0.88, 0.93];
        match self {
            Self::Own(length) => BY_LENGTH[length - 1],
            Self::OwnSecond => 0.06,
            Self::Earlier(length) => 0.7 * BY_LENGTH[length - 1],
            Self::Predicted(step) => ((f32::from(step) + 0.5) / ESTIMATE_STEPS).powi(2).min(0.95),
            Self::Forced | Self::Following => 0.92,
            Self::Closing => 0.45,
        }
    }
}

#[derive(Default)]
pub(super) struct Rates(FxHashMap<Kind, HitRate>);

impl Rates {
    pub fn of(&self, kind: Kind) -> f32 {
        self.0.get(&kind).map_or(kind.starting_rate(), |rate| rate.get())
    }

    pub fn record(&mut self, kind: Kind, is_hit: bool) {
        self.0.entry(kind).or_insert(HitRate::starting_at(kind.starting_rate())).record(is_hit);
    }
}
