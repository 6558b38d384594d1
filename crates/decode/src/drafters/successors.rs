//! What the model has predicted after the same one, two or three tokens before.

use bytemuck::{Pod, Zeroable};
use graph::Token;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// The longest context.
pub(super) const ORDER: usize = 3;
/// The tokens that are kept for a context, and that are learned from one prediction.
const KEPT: usize = 4;
/// About 25 MB. Beyond it, the contexts that were seen least are forgotten.
const MAX_CONTEXTS: usize = 400_000;
/// How many sightings of a context count as much as all that the next shorter one says.
const SMOOTHING: f32 = 1.5;
/// Predictions are sharpened by this power, because the likeliest token is chosen more often than its probability.
const SHARPNESS: f32 = 1.5;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    sightings: f32,
    tokens: [Token; KEPT],
    /// The sum of each token's probabilities.
    masses: [f32; KEPT],
}

impl Entry {
    fn add(&mut self, token: Token, mass: f32) {
        if let Some(index) = self.tokens.iter().position(|&known| known == token) {
            self.masses[index] += mass;
            return;
        }
        // A newcomer wears the weakest token down, and takes its place when nothing is left of it.
        let weakest = (0..KEPT).min_by(|&a, &b| self.masses[a].total_cmp(&self.masses[b])).unwrap_or(0);
        if mass > self.masses[weakest] {
            self.tokens[weakest] = token;
            self.masses[weakest] = mass;
        } else {
            self.masses[weakest] -= 0.5 * mass;
        }
    }
}

/// A table of each context's likely successors. It derives from the text that the model has seen and written.
#[derive(Default)]
pub struct Successors {
    /// Under a hash of the context. A collision only makes a guess worse.
    entries: FxHashMap<u32, Entry>,
}

/// The keys of the last one, two and three tokens.
fn keys(context: &[Token]) -> impl Iterator<Item = u32> {
    let mix = |key: u32, token: Token| {
        (u64::from(key ^ token).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
    };
    context.iter().rev().take(ORDER).scan(0, move |key, &token| {
        *key = mix(*key, token);
        Some(*key)
    })
}

impl Successors {
    /// Learns that `logits` followed `context`. A `weight` below one is for a context that was only a guess.
    pub(super) fn learn(&mut self, context: &[Token], logits: &[f32], weight: f32) {
        let mut best = kernels::top_k(logits, KEPT);
        let Some(&(_, top)) = best.first() else { return };
        for (_, score) in &mut best {
            *score = libm::expf(SHARPNESS * (*score - top));
        }
        let total: f32 = best.iter().map(|(_, score)| score).sum();
        for key in keys(context) {
            let entry = self.entries.entry(key).or_insert_with(Zeroable::zeroed);
            entry.sightings += weight;
            for &(token, score) in &best {
                entry.add(token, weight * score / total);
            }
        }
        let mut least = 1.0;
        while self.entries.len() > if least == 1.0 { MAX_CONTEXTS } else { MAX_CONTEXTS * 3 / 4 } {
            self.entries.retain(|_, entry| entry.sightings > least);
            least *= 2.0;
        }
    }

    /// The tokens that may follow `context`, each with an estimate of its probability, likeliest first.
    pub(super) fn predict(&self, context: &[Token]) -> Vec<(Token, f32)> {
        let mut estimates: Vec<(Token, f32)> = Vec::new();
        for entry in keys(context).map_while(|key| self.entries.get(&key)) {
            let total = entry.sightings + SMOOTHING;
            for (_, estimate) in &mut estimates {
                *estimate *= SMOOTHING / total;
            }
            for (&token, &mass) in entry.tokens.iter().zip(&entry.masses).filter(|(_, mass)| **mass > 0.0) {
                match estimates.iter_mut().find(|(known, _)| *known == token) {
                    Some((_, estimate)) => *estimate += mass / total,
                    None => estimates.push((token, mass / total)),
                }
            }
        }
        estimates.sort_by(|a, b| b.1.total_cmp(&a.1));
        estimates.truncate(KEPT);
        estimates
    }

    /// The table as little-endian numbers.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (key, entry) in &self.entries {
            bytes.extend(key.to_le_bytes());
            bytes.extend(bytemuck::bytes_of(entry));
        }
        bytes
    }

    /// The table that gave these bytes. `None` if they are no table, or name a token beyond `vocabulary`.
    pub fn from_bytes(bytes: &[u8], vocabulary: usize) -> Option<Self> {
        let (records, rest) = bytes.as_chunks::<{ 4 + size_of::<Entry>() }>();
        let mut entries = FxHashMap::with_capacity_and_hasher(records.len(), FxBuildHasher);
        for record in records {
            let entry: Entry = bytemuck::pod_read_unaligned(&record[4..]);
            if entry.tokens.iter().any(|&token| token as usize >= vocabulary) {
                return None;
            }
            entries.insert(bytemuck::pod_read_unaligned(&record[..4]), entry);
        }
        rest.is_empty().then_some(Self { entries })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choosing(token: usize) -> Vec<f32> {
        (0..10).map(|index| if index == token { 9.0 } else { 0.0 }).collect()
    }

    #[test]
    fn a_longer_context_outweighs_a_shorter_one_and_survives_saving() {
        let mut table = Successors::default();
        for first in 3..6 {
            table.learn(&[first, 2], &choosing(7), 1.0);
        }
        table.learn(&[1, 2], &choosing(8), 1.0);
        table.learn(&[1, 2], &choosing(8), 1.0);
        let table = Successors::from_bytes(&table.to_bytes(), 10).unwrap();
        assert_eq!([[1, 2], [9, 2]].map(|context| table.predict(&context)[0].0), [8, 7]);
        assert!(table.predict(&[2, 1]).is_empty());
        assert!(Successors::from_bytes(&table.to_bytes(), 8).is_none());
    }
}
