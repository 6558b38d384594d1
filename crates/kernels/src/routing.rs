//! The choice of experts for one token.

use crate::Isa;
use crate::elementwise::exp;
use crate::lanes::with_lanes;

/// The `count` experts with the highest `logits`, best first, each with its softmax weight. Of two that tie, the one
/// with the lower number wins. With `is_normalized`, the softmax is over the chosen experts alone.
pub fn choose_experts(logits: &[f32], count: usize, is_normalized: bool) -> Vec<(usize, f32)> {
    let mut chosen: Vec<(usize, f32)> = Vec::with_capacity(count + 1);
    for (expert, &logit) in logits.iter().enumerate() {
        if chosen.len() < count || logit > chosen[count - 1].1 {
            let place = chosen.iter().position(|&(_, other)| logit > other).unwrap_or(chosen.len());
            chosen.insert(place, (expert, logit));
            chosen.truncate(count);
        }
    }
    // A NaN loses every comparison, and must not vanish by that.
    let top = if logits.iter().any(|logit| logit.is_nan()) { f32::NAN } else { chosen[0].1 };
    // Here a multiply-add is the CPU's own. Elsewhere it is the C library's, which in MinGW rounds differently.
    with_lanes!(Isa::best(), |_lanes| {
        let mut total = 0.0;
        for (_, score) in &mut chosen {
            *score = exp(*score - top);
            total += *score;
        }
        if !is_normalized {
            total = 0.0;
            for logit in logits {
                total += exp(logit - top);
            }
        }
        for (_, score) in &mut chosen {
            *score /= total;
        }
    });
    chosen
}

#[cfg(test)]
mod tests {
    use super::choose_experts;

    #[test]
    fn the_lower_number_wins_a_tie() {
        assert_eq!(choose_experts(&[0.0, 2.0, 1.0, 2.0, 2.0], 2, true), [(1, 0.5), (3, 0.5)]);
        assert_eq!(choose_experts(&[1.0; 4], 2, false), [(0, 0.25), (1, 0.25)]);
    }

    #[test]
    fn a_nan_reaches_the_weights() {
        assert!(choose_experts(&[1.0, 2.0, f32::NAN], 1, true)[0].1.is_nan());
    }
}
