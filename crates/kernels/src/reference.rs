//! What the kernels compute, one value at a time in plain Rust. Tests hold the SIMD code to it.

use half::{bf16, f16};

use crate::lanes::sum_lanes;
use crate::{Attention, Format, Rows};

/// A group of activations whose largest magnitude is no more than this counts as zeros.
pub(crate) const NEGLIGIBLE: f32 = 1e-30;

/// Thirty-two weights: `scale * value + offset`.
struct Group {
    values: [i32; 32],
    scale: f32,
    offset: Option<f32>,
}

fn decode(format: Format, row: &[u8]) -> Vec<Group> {
    let (bytes, groups) = match format {
        Format::Q8_0 => (34, 1),
        Format::Q4_0 => (18, 1),
        Format::Q4_1 => (20, 1),
        Format::Q5_0 => (22, 1),
        Format::Q5_1 => (24, 1),
        Format::Q4_K => (144, 8),
        Format::Q5_K => (176, 8),
        _ => (210, 8),
    };
    row.chunks(bytes).flat_map(|block| (0..groups).map(move |group| decode_group(format, block, group))).collect()
}

fn decode_group(format: Format, block: &[u8], group: usize) -> Group {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let bits = |at: usize, first: usize, count: usize| i32::from(block[at]) >> first & ((1 << count) - 1);
    let nibble = |at: usize, i: usize| bits(at + i % 16, i / 16 * 4, 4);
    let five = |at: usize, i: usize| nibble(at + 4, i) + 16 * bits(at + i / 8, i % 8, 1) - 16;
    let k_nibble = |at: usize, i: usize| bits(at + group / 2 * 32 + i, group % 2 * 4, 4);
    // Six bits of scale (kind 0) or minimum (kind 1) for this group.
    let k_factor = |kind: usize| match group {
        ..4 => bits(4 + 4 * kind + group, 0, 6) as f32,
        _ => (bits(8 + group, 4 * kind, 4) + 16 * bits(4 * kind + group, 6, 2)) as f32,
    };
    let make =
        |scale, offset, value: &dyn Fn(usize) -> i32| Group { values: std::array::from_fn(value), scale, offset };
    match format {
        Format::Q8_0 => make(half(0), None, &|i| (block[2 + i] as i8).into()),
        Format::Q4_0 => make(half(0), None, &|i| nibble(2, i) - 8),
        Format::Q4_1 => make(half(0), Some(half(2)), &|i| nibble(4, i)),
        Format::Q5_0 => make(half(0), None, &|i| five(2, i)),
        Format::Q5_1 => make(half(0), Some(half(0).mul_add(16.0, half(2))), &|i| five(4, i)),
        Format::Q4_K => make(half(0) * k_factor(0), Some(-half(2) * k_factor(1)), &|i| k_nibble(16, i)),
        Format::Q5_K => {
            let scale = half(0) * k_factor(0);
            let offset = scale.mul_add(16.0, -half(2) * k_factor(1));
            make(scale, Some(offset), &|i| k_nibble(48, i) + 16 * bits(16 + i, group, 1) - 16)
        }
        _ => make(half(208), None, &|i| {
            let low = bits(group / 4 * 64 + group % 2 * 32 + i, group % 4 / 2 * 4, 4);
            let high = bits(128 + group / 4 * 32 + i, group % 4 * 2, 2);
            i32::from(block[192 + 2 * group + i / 16] as i8) * (low + 16 * high - 32)
        }),
    }
}

/// One weight row times one input, to the bit.
pub fn dot(format: Format, row: &[u8], input: &[f32]) -> f32 {
    let pairs = row.as_chunks().0.iter();
    let weights: Vec<f32> = match format {
        Format::F32 => row.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        Format::F16 => pairs.map(|&bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
        Format::BF16 => pairs.map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
        _ => return block_dot(format, row, input),
    };
    let mut sums = [0.0; 8];
    for (index, (weight, value)) in weights.iter().zip(input).enumerate() {
        sums[index % 8] = weight.mul_add(*value, sums[index % 8]);
    }
    sum_lanes(sums)
}

fn block_dot(format: Format, row: &[u8], input: &[f32]) -> f32 {
    decode(format, row).iter().zip(input.chunks(32)).fold(0.0, |sum, (group, values)| {
        let pair_sums = values.chunks(2).map(|pair| pair[0] + pair[1]).filter(|_| format == Format::Q8_0);
        let top = values.iter().copied().chain(pair_sums).fold(0.0f32, |top, value| top.max(value.abs()));
        let scale = top / 127.0;
        let inverse = if top > NEGLIGIBLE { 127.0 / top } else { 0.0 };
        let rounded = values.iter().map(|value| (value * inverse).round_ties_even() as i32);
        let exact: i32 = rounded.clone().zip(group.values).map(|(value, weight)| value * weight).sum();
        let sum = (exact as f32).mul_add(group.scale * scale, sum);
        group.offset.map_or(sum, |offset| offset.mul_add(scale * rounded.sum::<i32>() as f32, sum))
    })
}

/// Textbook attention in F64, over `keys` and `values` with one row a slot, in place of the store's.
pub fn attend(attention: &Attention, keys: Rows, values: Rows) -> Vec<f64> {
    let size = attention.store.head_size;
    let group = attention.queries.width() / keys.width();
    let mut out = Vec::new();
    for (row, view) in attention.views.iter().enumerate() {
        let slots = &attention.slots[view.start..][..view.length];
        for (head, query) in attention.queries.row(row).chunks(size).enumerate() {
            let cell = |rows: Rows, slot: u32, i: usize| f64::from(rows.row(slot as usize)[head / group * size + i]);
            let weight = |(position, &slot): (usize, &u32)| {
                let bias = attention.bias.map_or(0.0, |bias| {
                    let distance = (position + bias.reach).saturating_sub(view.position).min(2 * bias.reach);
                    bias.table[head * (2 * bias.reach + 1) + distance]
                });
                let score: f64 = (0..size).map(|i| f64::from(query[i]) * cell(keys, slot, i)).sum();
                ((score + f64::from(bias)) * f64::from(attention.scale)).exp()
            };
            let weights: Vec<_> = slots.iter().enumerate().map(weight).collect();
            let total: f64 = weights.iter().sum();
            let mixed = |i| slots.iter().zip(&weights).map(|(&slot, w)| w * cell(values, slot, i)).sum::<f64>() / total;
            out.extend((0..size).map(mixed));
        }
    }
    out
}
