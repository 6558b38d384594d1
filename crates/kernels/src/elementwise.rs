//! Per-row arithmetic. It is written as scalar code with exactly rounded operations, so the compiler's
//! vector body and scalar tail cannot differ.

use crate::Isa;
use crate::lanes::{Lanes, sum_lanes, with_lanes};

/// e^x to within two units in the last place; zero below -87 and about 1.6e38 above 88.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    // Adding this rounds to a whole number, which is left in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let capped = if x > 88.0 { 88.0 } else { x };
    let rounded = capped.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let power = rounded - ROUNDER;
    let rest = power.mul_add(-LN_2_LOW, power.mul_add(-LN_2_HIGH, capped));
    let mut series = 1.0f32 / 5040.0;
    for coefficient in [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let scale = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * scale }
}

/// The sum of `values`, or of their squares: lane `i` takes every eighth from `i` on.
#[inline(always)]
pub(crate) fn sum<L: Lanes, const SQUARES: bool>(lanes: L, values: &[f32]) -> f32 {
    let lanes = lanes.eight();
    let (whole, tail) = values.as_chunks::<8>();
    let mut sums = lanes.splat(0.0);
    for eight in whole {
        let eight = lanes.load_f32(eight);
        sums = if SQUARES { lanes.mul_add(eight, eight, sums) } else { lanes.add(eight, sums) };
    }
    tail.iter().fold(sum_lanes(bytemuck::cast(sums)), |sum, &value| sum + if SQUARES { value * value } else { value })
}

/// The largest value that is not NaN.
#[inline(always)]
pub(crate) fn largest<L: Lanes>(lanes: L, values: &[f32]) -> f32 {
    let larger = |best: f32, value: f32| if value > best { value } else { best };
    if values.len() < L::COUNT {
        return values.iter().copied().fold(f32::NEG_INFINITY, larger);
    }
    // The last vector may overlap the one before.
    let mut best = lanes.max(lanes.load_f32(&values[values.len() - L::COUNT..]), lanes.splat(f32::NEG_INFINITY));
    for vector in values.chunks_exact(L::COUNT) {
        best = lanes.max(lanes.load_f32(vector), best);
    }
    let mut best_of = [f32::NEG_INFINITY; 16];
    lanes.store(best, &mut best_of);
    for count in [8, 4, 2, 1] {
        for lane in 0..count {
            best_of[lane] = larger(best_of[lane], best_of[lane + count]);
        }
    }
    best_of[0]
}

/// Writes `a + b * scale`.
pub fn add_scaled(a: &[f32], b: &[f32], scale: f32, out: &mut [f32]) {
    with_lanes!(Isa::best(), |_| {
        for ((out, a), b) in out.iter_mut().zip(a).zip(b) {
            *out = a + b * scale;
        }
    })
}

/// Scales `row` to a root mean square of one, then by `weights`.
pub fn rms_norm(row: &mut [f32], weights: &[f32], epsilon: f32) {
    with_lanes!(Isa::best(), |lanes| {
        let scale = 1.0 / (sum::<_, true>(lanes, row) / row.len() as f32 + epsilon).sqrt();
        for (value, weight) in row.iter_mut().zip(weights) {
            *value = *value * scale * weight;
        }
    })
}

/// Shifts `row` to a mean of zero and scales it to a variance of one, then applies `weights` and `biases`.
pub fn layer_norm(row: &mut [f32], weights: &[f32], biases: &[f32], epsilon: f32) {
    with_lanes!(Isa::best(), |lanes| {
        let mean = sum::<_, false>(lanes, row) / row.len() as f32;
        for value in row.iter_mut() {
            *value -= mean;
        }
        let scale = 1.0 / (sum::<_, true>(lanes, row) / row.len() as f32 + epsilon).sqrt();
        for ((value, weight), bias) in row.iter_mut().zip(weights).zip(biases) {
            *value = *value * scale * weight + bias;
        }
    })
}

#[inline(always)]
pub(crate) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub(crate) fn silu(x: f32) -> f32 {
    x / (1.0 + exp(-x))
}

/// Multiplies each value by the sigmoid of its gate.
pub fn sigmoid_gate(values: &mut [f32], gates: &[f32]) {
    with_lanes!(Isa::best(), |_| {
        for (value, &gate) in values.iter_mut().zip(gates) {
            *value *= sigmoid(gate);
        }
    })
}

/// Replaces each `x` by `cap * tanh(x / cap)`.
pub fn soft_cap(values: &mut [f32], cap: f32) {
    with_lanes!(Isa::best(), |_| {
        for value in values {
            *value = cap - 2.0 * cap / (1.0 + exp(2.0 / cap * *value));
        }
    })
}

/// GELU by the error function, which is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
#[inline(always)]
fn exact_gelu(x: f32) -> f32 {
    let t = 1.0 / (0.327_591_1 * std::f32::consts::FRAC_1_SQRT_2).mul_add(x.abs(), 1.0);
    let mut series = 1.061_405_4f32;
    for coefficient in [-1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
        series = series.mul_add(t, coefficient);
    }
    let tail = 0.5 * series * t * exp(-0.5 * x * x);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// A feed-forward block's non-linearity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x * sigmoid(x)`.
    Silu,
    /// The tanh form, computed and not looked up.
    Gelu,
    /// By the error function.
    ExactGelu,
}

impl Activation {
    /// Activates `gate`, and in a gated block multiplies the result by `up`.
    pub fn apply(self, gate: &[f32], up: Option<&[f32]>, out: &mut [f32]) {
        with_lanes!(Isa::best(), |_| {
            // One loop for each kind, because the compiler does not vectorise a loop with the choice inside.
            macro_rules! each {
                (|$x:ident| $formula:expr) => {
                    for (out, &$x) in out.iter_mut().zip(gate) {
                        *out = $formula;
                    }
                };
            }
            match self {
                Self::Relu => each!(|x| if x < 0.0 { 0.0 } else { x }),
                Self::Silu => each!(|x| silu(x)),
                // (1 + tanh y) / 2 is the logistic function of 2y.
                Self::Gelu => each!(|x| x / (1.0 + exp(-1.595_769_2 * (0.044_715 * x * x).mul_add(x, x)))),
                Self::ExactGelu => each!(|x| exact_gelu(x)),
            }
            for (out, up) in out.iter_mut().zip(up.unwrap_or_default()) {
                *out *= up;
            }
        })
    }
}

/// Which two values of a head a rotary embedding turns together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    /// Each even value and the next.
    Adjacent,
    /// Each value of the first half and its match in the second.
    Halves,
}

/// Turns the first `turns.len()` pairs of each head of `row`, each by its cosine and sine.
pub fn rotate(row: &mut [f32], head_size: usize, turns: &[[f32; 2]], pairing: Pairing) {
    let turn = |x: &mut f32, y: &mut f32, &[cos, sin]: &[f32; 2]| (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
    for head in row.chunks_mut(head_size) {
        match pairing {
            Pairing::Adjacent => head.as_chunks_mut().0.iter_mut().zip(turns).for_each(|([x, y], by)| turn(x, y, by)),
            Pairing::Halves => {
                let (xs, ys) = head.split_at_mut(turns.len());
                xs.iter_mut().zip(ys).zip(turns).for_each(|((x, y), by)| turn(x, y, by));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_accurate_over_its_range() {
        for step in -87_000..88_000 {
            let x = step as f32 / 1000.0;
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 2.4e-7, "{x}");
        }
        assert_eq!((exp(0.0), exp(f32::NEG_INFINITY), exp(-1e30)), (1.0, 0.0, 0.0));
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn exact_gelu_and_the_soft_cap_follow_their_formulas() {
        let inputs: Vec<_> = (-2000..=2000).map(|step| step as f32 / 100.0).chain([1e5, -1e5]).collect();
        let mut activated = inputs.clone();
        let mut capped = inputs.clone();
        Activation::ExactGelu.apply(&activated.clone(), None, &mut activated);
        soft_cap(&mut capped, 30.0);
        for (index, x) in inputs.into_iter().map(f64::from).enumerate() {
            let gelu = 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt()));
            assert!((f64::from(activated[index]) - gelu).abs() <= 5e-7 * (1.0 + gelu.abs()), "{x}");
            assert!((f64::from(capped[index]) - 30.0 * (x / 30.0).tanh()).abs() <= 1e-5, "{x}");
        }
    }

    #[test]
    fn activations_follow_their_formulas_wherever_a_value_sits() {
        let inputs: Vec<_> = (-200..=200).map(|step| step as f32 / 10.0).chain([1e5, -1e5]).collect();
        let gelu = |x: f64| 0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
        type Formula = fn(f64) -> f64;
        let formulas: [(_, Formula); 3] = [
            (Activation::Gelu, gelu),
            (Activation::Silu, |x| x / (1.0 + (-x).exp())),
            (Activation::Relu, |x| x.max(0.0)),
        ];
        for (activation, formula) in formulas {
            let mut together = vec![0.0; inputs.len()];
            activation.apply(&inputs, None, &mut together);
            for (&x, &y) in inputs.iter().zip(&together) {
                let mut alone = [0.0];
                activation.apply(&[x], None, &mut alone);
                assert_eq!(alone[0].to_bits(), y.to_bits());
                assert!(
                    (f64::from(y) - formula(x.into())).abs() <= 1e-6 * (1.0 + f64::from(y).abs()),
                    "{activation:?} {x}"
                );
            }
        }
    }
}
