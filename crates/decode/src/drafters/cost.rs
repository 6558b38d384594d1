//! What a wider pass costs on this machine and model, and how often each kind of guess is right.

use std::time::Duration;

/// Up to this many rows, a pass mostly waits for the weights, so a further row costs less than a later one.
const NARROW_ROWS: usize = 4;
/// What a row adds, as a share of a pass of one, until wider passes have been timed. The first of them say otherwise.
const USUAL_SLOPE: f32 = 0.2;
/// No machine has been seen on which a row adds more. A pass that seems to say so was disturbed.
pub(super) const STEEPEST_SLOPE: f32 = 0.7;
/// Guesses are measured against this many recent passes without any.
const PLAIN_PASSES: usize = 3;
/// After so many passes with guesses, one goes without, because passes slow down as the context grows.
const PASSES_BETWEEN_PLAIN: usize = 48;
/// Guesses may lose this many passes' time before they must promise more.
const TOLERATED_LOSS: f32 = 0.5;

/// What guesses cost, measured against passes without them, and whether they have repaid it.
pub(super) struct Cost {
    /// The seconds that a pass of one row takes, by each recent pass without guesses. The newest is last.
    units: Vec<f32>,
    passes_since_plain: usize,
    /// Of a row up to `NARROW_ROWS`, and of a later one.
    slopes: [Slope; 2],
    /// The passes' time that recent guesses have saved, less what they took.
    balance: f32,
}

/// A running mean of what a row adds, weighted by the rows that each pass had.
#[derive(Clone, Copy)]
struct Slope {
    added: f32,
    rows: f32,
}

impl Slope {
    fn get(self) -> f32 {
        (self.added / self.rows).clamp(0.01, STEEPEST_SLOPE)
    }
}

impl Default for Cost {
    fn default() -> Self {
        let slopes = [Slope { added: USUAL_SLOPE, rows: 1.0 }; 2];
        Self { units: Vec::new(), passes_since_plain: 0, slopes, balance: 0.0 }
    }
}

/// The rows after the first that each slope is for.
fn further_rows(rows: usize) -> [f32; 2] {
    [(rows.min(NARROW_ROWS) - 1) as f32, rows.saturating_sub(NARROW_ROWS) as f32]
}

impl Cost {
    /// Takes a pass that had `guesses` beside `rows` other rows, and in which `hits` of them were right.
    pub fn record(&mut self, rows: usize, guesses: usize, hits: usize, elapsed: Duration) {
        self.balance *= 0.99;
        if guesses == 0 {
            self.units.push(elapsed.as_secs_f32() / self.of(rows));
            self.units.drain(..self.units.len().saturating_sub(PLAIN_PASSES));
            self.passes_since_plain = 0;
            return;
        }
        self.passes_since_plain += 1;
        let Some(unit) = self.unit() else { return };
        let expected = self.of(rows + guesses);
        let plain = self.of(rows);
        let taken = (elapsed.as_secs_f32() / unit).min(plain + STEEPEST_SLOPE * guesses as f32);
        // The widest rows of the pass answer for the surprise.
        let index = usize::from(rows + guesses > NARROW_ROWS);
        let count = further_rows(rows + guesses)[index];
        let slope = self.slopes[index];
        let added = slope.get() * count + taken - expected;
        self.slopes[index] = Slope { added: 0.95 * slope.added + added, rows: 0.95 * slope.rows + count };
        self.balance = (self.balance + plain * (1.0 + hits as f32 / rows as f32) - taken).min(2.0);
    }

    fn unit(&self) -> Option<f32> {
        let mut units = self.units.clone();
        units.sort_by(f32::total_cmp);
        units.get(units.len().saturating_sub(1) / 2).copied().filter(|&unit| unit > 0.0)
    }

    /// The time of a pass of `rows`, where one row takes 1.
    pub fn of(&self, rows: usize) -> f32 {
        let [narrow, wide] = further_rows(rows);
        1.0 + self.slopes[0].get() * narrow + self.slopes[1].get() * wide
    }

    /// Whether the next pass should have no guesses, so that others can be measured against it.
    pub fn wants_plain_pass(&self) -> bool {
        self.units.is_empty() || self.passes_since_plain >= PASSES_BETWEEN_PLAIN
    }

    /// How many times faster guesses must promise to be. It rises while they lose time.
    pub fn least_gain(&self) -> f32 {
        1.03 + 0.3 * (-self.balance - TOLERATED_LOSS).max(0.0)
    }
}

/// A running estimate of a probability.
#[derive(Clone, Copy)]
pub(super) struct HitRate {
    hits: f32,
    tries: f32,
}

impl HitRate {
    pub fn starting_at(rate: f32) -> Self {
        const WEIGHT: f32 = 8.0;
        Self { hits: rate * WEIGHT, tries: WEIGHT }
    }

    pub fn record(&mut self, hit: bool) {
        self.hits = 0.98 * self.hits + f32::from(hit);
        self.tries = 0.98 * self.tries + 1.0;
    }

    pub fn get(self) -> f32 {
        self.hits / self.tries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timed(passes: impl IntoIterator<Item = (usize, usize, f32)>) -> Cost {
        let mut cost = Cost::default();
        for (guesses, hits, milliseconds) in passes {
            cost.record(1, guesses, hits, Duration::from_secs_f32(milliseconds / 1e3));
        }
        cost
    }

    #[test]
    fn the_costs_of_narrow_and_wide_passes_are_learned_apart() {
        for (narrow, wide) in [(0.03, 0.2), (0.45, 0.4)] {
            let time = |rows| 1.0 + narrow * further_rows(rows)[0] + wide * further_rows(rows)[1];
            let cost = timed((0..12).cycle().take(600).map(|guesses| (guesses, 0, 10.0 * time(1 + guesses))));
            for rows in [2, 4, 12] {
                assert!((cost.of(rows) - time(rows)).abs() < 0.02, "{} is not {}", cost.of(rows), time(rows));
            }
        }
    }

    #[test]
    fn two_passes_show_that_a_second_row_is_dear() {
        let cost = timed([(0, 0, 40.0), (1, 0, 60.0), (1, 0, 60.0)]);
        assert!(cost.of(2) > 1.39, "{} is far from 1.5", cost.of(2));
    }

    #[test]
    fn guesses_that_lose_time_must_promise_more_until_that_is_forgotten() {
        let losing = [vec![(0, 0, 40.0)], vec![(1, 0, 56.0); 4]].concat();
        assert!(timed(losing.clone()).least_gain() > 1.3);
        assert!(timed([losing, vec![(0, 0, 40.0); 150]].concat()).least_gain() < 1.05);
        assert!(timed([vec![(0, 0, 40.0)], vec![(1, 1, 56.0); 4]].concat()).least_gain() < 1.05);
    }

    #[test]
    fn a_hit_rate_follows_recent_results() {
        let mut rate = HitRate::starting_at(0.9);
        for _ in 0..200 {
            rate.record(false);
        }
        assert!(rate.get() < 0.01);
    }
}
