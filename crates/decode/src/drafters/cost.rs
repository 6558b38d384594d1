//! What a wider pass costs on this machine and model, and how often each kind of guess is right.

use std::time::Duration;

/// Up to this many rows, a pass mostly waits for the weights, and a further row is cheap.
const CHEAP_ROWS: usize = 4;
const CHEAP_SHARE: f32 = 0.4;
/// The cost of a row beyond those, as a share of a pass of one, until passes have been timed.
const USUAL_SLOPE: f32 = 0.16;

/// A line through the times of recent passes against their widths.
#[derive(Default)]
pub(super) struct Cost {
    /// Decaying sums of 1, x, y, xx and xy.
    sums: [f32; 5],
}

fn effort(rows: usize) -> f32 {
    CHEAP_SHARE * (rows.min(CHEAP_ROWS) - 1) as f32 + rows.saturating_sub(CHEAP_ROWS) as f32
}

impl Cost {
    pub fn record(&mut self, rows: usize, elapsed: Duration) {
        let [count, _, total, ..] = self.sums;
        // A pass that was descheduled says nothing about width.
        let ceiling = if count > 0.0 { 1.5 * self.of(rows) * total / count } else { f32::MAX };
        let x = effort(rows);
        let y = elapsed.as_secs_f32().min(ceiling);
        for (sum, term) in self.sums.iter_mut().zip([1.0, x, y, x * x, x * y]) {
            *sum = 0.98 * *sum + term;
        }
    }

    /// The time of a pass of `rows`, where one row takes 1.
    pub fn of(&self, rows: usize) -> f32 {
        1.0 + self.slope() * effort(rows)
    }

    fn slope(&self) -> f32 {
        // How much spread in the widths counts as much as the usual slope. A short answer must be able to outweigh it.
        const PRIOR_SPREAD: f32 = 0.15;
        let [count, x, y, xx, xy] = self.sums;
        if y <= 0.0 {
            return USUAL_SLOPE;
        }
        let usual_rise = USUAL_SLOPE * y / (count + USUAL_SLOPE * x);
        let rise = (xy - x * y / count + PRIOR_SPREAD * usual_rise) / (xx - x * x / count + PRIOR_SPREAD);
        (rise * count / (y - rise * x).max(f32::MIN_POSITIVE)).clamp(0.01, 1.0)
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

    #[test]
    fn the_cost_of_a_row_is_learned_from_timed_passes() {
        for slope in [0.03, 0.3] {
            let mut cost = Cost::default();
            for rows in (1..=12).cycle().take(600) {
                cost.record(rows, Duration::from_secs_f32(0.01 * (1.0 + slope * effort(rows))));
            }
            assert!((cost.slope() - slope).abs() < 0.01, "{} is not {slope}", cost.slope());
        }
    }

    #[test]
    fn a_few_passes_show_that_a_second_row_is_dear() {
        let mut cost = Cost::default();
        for (rows, milliseconds) in [(1, 40), (1, 40), (2, 52)].repeat(4) {
            cost.record(rows, Duration::from_millis(milliseconds));
        }
        assert!(cost.of(2) > 1.22, "{} is far from 1.3", cost.of(2));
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
