//! The reference for attention.

use crate::{Attention, Bias, Rows};

/// For the query in `row`, which is at position `query`, and the key at position `key`.
fn bias_of(bias: Bias, head: usize, row: usize, query: usize, key: usize) -> f32 {
    match bias {
        Bias::OfDistance(bias) => {
            bias.table[head * (2 * bias.reach + 1) + (key + bias.reach).saturating_sub(query).min(2 * bias.reach)]
        }
        Bias::OfContent(bias) => {
            let [rows, count] = bias.shape;
            let embedding = bias.embeddings[bias.embeddings.len() / 2 + key - query];
            let cell = |row: usize| (head * rows + row) * count + embedding;
            bias.of_queries[cell(row)] + bias.of_keys[cell(row + key - query)]
        }
    }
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
                let bias = attention.bias.map_or(0.0, |bias| bias_of(bias, head, row, view.position, position));
                let score: f64 = (0..size).map(|i| f64::from(query[i]) * cell(keys, slot, i)).sum();
                libm::exp((score + f64::from(bias)) * f64::from(attention.scale))
            };
            let weights: Vec<_> = slots.iter().enumerate().map(weight).collect();
            let total: f64 = weights.iter().sum();
            let mixed = |i| slots.iter().zip(&weights).map(|(&slot, w)| w * cell(values, slot, i)).sum::<f64>() / total;
            out.extend((0..size).map(mixed));
        }
    }
    out
}
