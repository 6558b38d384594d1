//! Rounds one group of weights: tries many scales, each with the errors fed back, and keeps the best.
//!
//! It works on many rows at once, in plain loops that the compiler turns into vectors.

use crate::grid::{Grid, IQ4_LEVELS, Steps, nearest_whole};

pub(crate) const STRIP: usize = 32;
pub(crate) const MAX_GROUP: usize = 32;
/// The scales that are tried for each sign, and without a sign the places that are tried for each end of the range.
const SCALES: usize = 20;
const ENDS: usize = 7;

/// A value for each of the rows that are rounded together.
pub(crate) type Strip = [f32; STRIP];

/// How the errors in one group's columns bear on each other. The last column is rounded first.
pub(crate) struct Coupling {
    /// What column `j` takes of the error in a later column `i`, at `[j][i]`.
    pub feedback: [[f32; MAX_GROUP]; MAX_GROUP],
    /// What each column's squared error costs.
    pub costs: [f32; MAX_GROUP],
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Fit {
    pub scales: Strip,
    pub minimums: Strip,
}

/// One group, in all rows of a strip.
pub(crate) struct Group<'a> {
    pub grid: Grid,
    pub coupling: &'a Coupling,
    pub steps: &'a [Steps; STRIP],
    pub weights: &'a [Strip],
    /// The weights, with what they take of the errors in earlier groups.
    pub targets: &'a [Strip],
}

/// What a fit makes of a group.
pub(crate) struct Rounded {
    pub levels: [Strip; MAX_GROUP],
    /// Each weight less its stored value.
    pub errors: [Strip; MAX_GROUP],
}

impl Group<'_> {
    /// Leaves the result of the best fit in `rounded`.
    #[inline(always)]
    pub fn search(&self, rounded: &mut Rounded) -> Fit {
        let [mut least, mut most] = [[0.0f32; STRIP]; 2];
        for target in self.targets {
            for row in 0..STRIP {
                least[row] = if target[row] < least[row] { target[row] } else { least[row] };
                most[row] = if target[row] > most[row] { target[row] } else { most[row] };
            }
        }
        let candidates = if self.grid.has_minimums() { ENDS * ENDS } else { 2 * SCALES };
        let mut best = Fit::default();
        let mut lowest_costs = [f32::INFINITY; STRIP];
        // The best comes once more at the end, so that there is one copy of the loops below.
        for index in 0..=candidates {
            let fit = match self.grid.has_minimums() {
                _ if index == candidates => best,
                true => self.spanning(index, &least, &most),
                false => self.reaching(index, &least, &most),
            };
            let costs = self.round(&fit, rounded);
            for row in 0..STRIP {
                let is_better = costs[row] < lowest_costs[row];
                lowest_costs[row] = if is_better { costs[row] } else { lowest_costs[row] };
                best.scales[row] = if is_better { fit.scales[row] } else { best.scales[row] };
                best.minimums[row] = if is_better { fit.minimums[row] } else { best.minimums[row] };
            }
        }
        best
    }

    /// A scale that puts the largest weight near the lowest level or the highest.
    #[inline(always)]
    fn reaching(&self, index: usize, least: &Strip, most: &Strip) -> Fit {
        let Grid { lowest, highest, is_uneven, .. } = self.grid;
        let end = if index < SCALES { lowest } else { highest };
        let last_gap = if is_uneven { IQ4_LEVELS[1] - IQ4_LEVELS[0] } else { 1.0 };
        // In gaps between levels: from well inside the end, to beyond it, where the weight is clipped.
        let inside = 0.9 - lowest / last_gap / 16.0;
        let beyond = -inside + (inside + 1.3) * (index % SCALES) as f32 / (SCALES - 1) as f32;
        let level = end + beyond * last_gap * end.signum();
        let mut fit = Fit::default();
        for row in 0..STRIP {
            let largest = if most[row] > -least[row] { most[row] } else { least[row] };
            fit.scales[row] = self.grid.storable(largest / level, self.steps[row].scale);
        }
        fit
    }

    /// A scale and a minimum whose range is about that of the weights.
    #[inline(always)]
    fn spanning(&self, index: usize, least: &Strip, most: &Strip) -> Fit {
        let [raised, lowered] = [index / ENDS, index % ENDS].map(|place| 0.2 * place as f32 - 0.4);
        let mut fit = Fit::default();
        for row in 0..STRIP {
            let gap = (most[row] - least[row]) / self.grid.highest;
            fit.minimums[row] = self.grid.storable(-least[row] - raised * gap, self.steps[row].minimum);
            let range = most[row] - lowered * gap + fit.minimums[row];
            fit.scales[row] = self.grid.storable(range / self.grid.highest, self.steps[row].scale);
        }
        fit
    }

    /// Gives each row's cost.
    #[inline(always)]
    fn round(&self, fit: &Fit, Rounded { levels, errors }: &mut Rounded) -> Strip {
        let mut inverses = [0.0; STRIP];
        for row in 0..STRIP {
            inverses[row] = if fit.scales[row] == 0.0 { 0.0 } else { 1.0 / fit.scales[row] };
        }
        let mut costs = [0.0; STRIP];
        let count = self.targets.len().min(MAX_GROUP);
        for column in (0..count).rev() {
            let mut target = self.targets[column];
            for later in column + 1..count {
                let share = self.coupling.feedback[column][later];
                for row in 0..STRIP {
                    target[row] = errors[later][row].mul_add(share, target[row]);
                }
            }
            let mut exact = [0.0; STRIP];
            for row in 0..STRIP {
                exact[row] = (target[row] + fit.minimums[row]) * inverses[row];
            }
            let nearest = self.nearest_levels(&exact);
            let (weights, cost) = (self.weights[column], self.coupling.costs[column]);
            for row in 0..STRIP {
                let value = nearest[row].mul_add(fit.scales[row], -fit.minimums[row]);
                errors[column][row] = weights[row] - value;
                costs[row] = ((target[row] - value) * cost).mul_add(target[row] - value, costs[row]);
            }
            levels[column] = nearest;
        }
        costs
    }

    #[inline(always)]
    fn nearest_levels(&self, exact: &Strip) -> Strip {
        let mut levels = [self.grid.lowest; STRIP];
        if !self.grid.is_uneven {
            for row in 0..STRIP {
                levels[row] = nearest_whole(exact[row], self.grid.lowest, self.grid.highest);
            }
            return levels;
        }
        // Unrolling this loop would make the compiler vectorise along it.
        for pair in std::hint::black_box(&IQ4_LEVELS[..]).windows(2) {
            for row in 0..STRIP {
                levels[row] += if exact[row] > 0.5 * (pair[0] + pair[1]) { pair[1] - pair[0] } else { 0.0 };
            }
        }
        levels
    }
}
