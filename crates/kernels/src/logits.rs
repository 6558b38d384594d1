//! Statistics of a row of logits.

use crate::Isa;
use crate::elementwise::{exp, largest, sum};
use crate::lanes::with_lanes;

/// The index of the largest value; the first, on ties.
pub fn argmax(values: &[f32]) -> usize {
    const STRETCH: usize = 512;
    with_lanes!(Isa::best(), |lanes| {
        let mut best = f32::NEG_INFINITY;
        let mut start = 0;
        for (index, stretch) in values.chunks(STRETCH).enumerate() {
            let top = largest(lanes, stretch);
            if top > best {
                best = top;
                start = index * STRETCH;
            }
        }
        start + values[start..].iter().position(|&value| value == best).unwrap_or(0)
    })
}

/// ln of the sum of e^value: what turns logits into log-probabilities.
pub fn log_sum_exp(values: &[f32]) -> f32 {
    with_lanes!(Isa::best(), |lanes| {
        let top = largest(lanes, values);
        let mut total = 0.0;
        let mut powers = [0.0; 512];
        for stretch in values.chunks(powers.len()) {
            for (power, value) in powers.iter_mut().zip(stretch) {
                *power = exp(value - top);
            }
            total += f64::from(sum::<_, false>(lanes, &powers[..stretch.len()]));
        }
        (f64::from(top) + libm::log(total)) as f32
    })
}

/// KL(M‖P) + KL(M‖Q), where M is the mean of the distributions that two rows of logits give.
pub fn reverse_divergence(p: &[f32], q: &[f32]) -> f64 {
    let p_total = log_sum_exp(p);
    let q_total = log_sum_exp(q);
    with_lanes!(Isa::best(), |lanes| {
        let mut total = 0.0;
        let mut terms = [0.0; 512];
        for (p, q) in p.chunks(terms.len()).zip(q.chunks(terms.len())) {
            for (term, (p, q)) in terms.iter_mut().zip(p.iter().zip(q)) {
                // M is the larger probability times `share`, which lies in (1/2, 1]: there a short series gives ln.
                let p = p - p_total;
                let q = q - q_total;
                let larger = if p > q { p } else { q };
                let gap = (p - q).abs();
                let share = 0.5 + 0.5 * exp(-gap);
                let ratio = (share - 1.0) / (share + 1.0);
                let mut series = 1.0f32 / 13.0;
                for odd in [11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
                    series = series.mul_add(ratio * ratio, 1.0 / odd);
                }
                *term = exp(larger) * share * (gap + 4.0 * ratio * series);
            }
            total += f64::from(sum::<_, false>(lanes, &terms[..p.len()]));
        }
        total
    })
}

/// The `count` largest values above minus infinity with their indices, best first and lowest index first on ties.
pub fn top_k(values: &[f32], count: usize) -> Vec<(u32, f32)> {
    const STRETCH: usize = 64;
    let best_first = |a: &(u32, f32), b: &(u32, f32)| (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0));
    let mut kept = Vec::new();
    let mut floor = f32::NEG_INFINITY;
    with_lanes!(Isa::best(), |lanes| {
        for (stretch, first) in values.chunks(STRETCH).zip((0..).step_by(STRETCH)) {
            // Most stretches hold nothing above the worst that is kept.
            if largest(lanes, stretch) > floor {
                kept.extend((first..).zip(stretch.iter().copied()).filter(|entry| entry.1 > floor));
                if count > 0 && kept.len() / 2 >= count {
                    floor = kept.select_nth_unstable_by(count - 1, best_first).1.1;
                    kept.truncate(count);
                }
            }
        }
    });
    kept.sort_unstable_by(best_first);
    kept.truncate(count);
    kept
}

/// Whether no value is infinite or NaN.
pub fn all_finite(values: &[f32]) -> bool {
    with_lanes!(Isa::best(), |_| values.iter().fold(true, |finite, value| finite & value.is_finite()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wavy(step: f32) -> Vec<f32> {
        (0..3001).map(|index| ((index as f32 * step).sin() * 400.0).round() / 20.0).collect()
    }

    #[test]
    fn top_k_is_the_start_of_a_stable_sort() {
        let values = wavy(0.37);
        let mut sorted: Vec<_> = (0..).zip(values.iter().copied()).collect();
        sorted.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap());
        for count in [1, 2, 40, 700, 3001] {
            assert_eq!(top_k(&values, count), sorted[..count]);
        }
        assert_eq!(top_k(&[f32::NEG_INFINITY, 1.0], usize::MAX), [(1, 1.0)]);
    }

    #[test]
    fn the_divergence_follows_its_definition() {
        let p = wavy(0.37);
        let q = wavy(0.11);
        let softmax = |row: &[f32]| {
            let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
            row.iter().map(|&logit| f64::from(logit).exp() / total).collect::<Vec<_>>()
        };
        let term = |(p, q): (f64, f64)| (p + q) / 2.0 * (2.0 * ((p + q) / 2.0).ln() - p.ln() - q.ln());
        let expected: f64 = softmax(&p).into_iter().zip(softmax(&q)).map(term).sum();
        assert!((reverse_divergence(&p, &q) / expected - 1.0).abs() < 1e-5);
    }

    #[test]
    fn argmax_takes_the_first_of_equals() {
        let mut values = vec![-1.0; 2000];
        values[700] = 3.0;
        values[1999] = 3.0;
        assert_eq!(argmax(&values), 700);
    }
}
