//! The arithmetic of a weight row times an input.

use gguf::TensorType;
use half::{bf16, f16};

use super::layouts::{Group, Offsets, decode};
use crate::lanes::{sum_lanes, top_for_sums};
use crate::product::Weights;

/// A group of activations whose largest magnitude is no more than this counts as zeros.
pub(crate) const NEGLIGIBLE: f32 = 1e-30;

/// One row of `weights` times one input, to the bit.
pub fn product(weights: &Weights, row: usize, input: &[f32], is_precise: bool) -> f32 {
    let (kind, row) = (weights.kind, weights.row(row));
    let pairs = row.as_chunks().0.iter();
    let floats: Vec<f32> = match kind {
        TensorType::F32 => row.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        TensorType::F16 => pairs.map(|&bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
        TensorType::BF16 => pairs.map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
        _ => return Rounded::new(weights, input, if is_precise { 2 } else { 1 }).times(&decode(kind, row)),
    };
    let mut sums = [0.0; 8];
    for (index, (weight, value)) in floats.iter().zip(input).enumerate() {
        sums[index % 8] = weight.mul_add(*value, sums[index % 8]);
    }
    sum_lanes(sums)
}

/// Thirty-two activations: `scale * value`.
struct Bytes {
    values: [i32; 32],
    scale: f32,
}

impl Bytes {
    fn new(weights: &Weights, values: &[f32; 32]) -> Self {
        let for_sums = weights.limits_sums.then(|| top_for_sums(values));
        let fills_a_byte = matches!(weights.kind, TensorType::Q8_0 | TensorType::IQ4_NL | TensorType::IQ4_XS);
        let pair_sums = values.chunks(2).map(|pair| pair[0] + pair[1]).filter(|_| fills_a_byte);
        // Compared as integers, a NaN is the largest magnitude.
        let top = values
            .iter()
            .copied()
            .chain(pair_sums)
            .chain(for_sums)
            .map(|value| value.abs().to_bits())
            .fold(0, u32::max);
        let top = f32::from_bits(top);
        let inverse = if top > NEGLIGIBLE { 127.0 / top } else { 0.0 };
        Self { values: std::array::from_fn(|i| (values[i] * inverse).round_ties_even() as i32), scale: top / 127.0 }
    }

    fn add_product(&self, group: &Group, sum: f32) -> f32 {
        let halves = [0..16, 16..32];
        let exact = halves.clone().map(|half| half.map(|i| self.values[i] * group.values[i]).sum::<i32>());
        let totals = halves.map(|half| self.values[half].iter().sum::<i32>());
        let exact = match group.factors {
            Some([first, last]) => (exact[1] as f32).mul_add(last, exact[0] as f32 * first),
            None => (exact[0] + exact[1]) as f32,
        };
        let sum = exact.mul_add(group.scale * self.scale, sum);
        let add = |offset: f32, total: i32, sum| offset.mul_add(self.scale * total as f32, sum);
        match group.offsets {
            Offsets::None => sum,
            Offsets::Whole(offset) => add(offset, totals[0] + totals[1], sum),
            Offsets::Halves([first, last]) => add(last, totals[1], add(first, totals[0], sum)),
        }
    }
}

/// An input for quantised weights. Its first part is its rounding to bytes, and a second rounds what that left over.
pub(crate) struct Rounded(Vec<Vec<Bytes>>);

impl Rounded {
    pub fn new(weights: &Weights, input: &[f32], parts: usize) -> Self {
        let mut rest = input.to_vec();
        let mut next_part = |_| {
            let groups: Vec<_> = rest.as_chunks().0.iter().map(|values| Bytes::new(weights, values)).collect();
            for (index, value) in rest.iter_mut().enumerate() {
                let group = &groups[index / 32];
                *value = (group.values[index % 32] as f32).mul_add(-group.scale, *value);
            }
            groups
        };
        Self((0..parts).map(&mut next_part).collect())
    }

    pub fn times(&self, row: &[Group]) -> f32 {
        let product =
            |part: &Vec<Bytes>| part.iter().zip(row).fold(0.0, |sum, (bytes, group)| bytes.add_product(group, sum));
        self.0.iter().map(product).reduce(|coarse, fine| coarse + fine).expect("an input has a part")
    }
}
