//! The tokens that an expert is calibrated on.

use std::ops::Range;

use graph::Walk;

use crate::moments::Sample;

const SAMPLE_TOKENS: usize = 512;
/// A token that the router nearly gave to an expert counts a quarter as much as one that it did.
const WEIGHT_OF_NEAR_MISS: f32 = 0.5;

/// A row of a part, and how far its logit for an expert is above the last one that is chosen.
#[derive(Clone, Copy)]
pub(crate) struct Routed {
    part: usize,
    row: usize,
    margin: f32,
}

/// For each expert, the tokens of `parts` that it gets. One that gets fewer than `least` also has the nearest misses.
pub(crate) fn tokens_by_expert(walk: &Walk, parts: Range<usize>, experts: usize, least: usize) -> Vec<Vec<Routed>> {
    let mut lists = vec![Vec::new(); experts];
    for part in parts {
        let (logits, used) = walk.routing(part).expect("all parts are at the same site");
        for row in 0..logits.count() {
            let mut sorted = logits.row(row).to_vec();
            sorted.sort_by(|a, b| b.total_cmp(a));
            for (list, logit) in lists.iter_mut().zip(logits.row(row)) {
                list.push(Routed { part, row, margin: logit - sorted[used - 1] });
            }
        }
    }
    for list in &mut lists {
        list.sort_by(|a, b| b.margin.total_cmp(&a.margin));
        list.truncate(list.partition_point(|token| token.margin >= 0.0).max(least));
    }
    lists
}

/// What `expert` gets for `tokens`, in the unquantised model and the quantised one.
pub(crate) fn samples<'a>(walks: [&'a Walk; 2], expert: usize, tokens: &'a [Routed]) -> impl Iterator<Item = Sample> {
    tokens.chunks(SAMPLE_TOKENS).map(move |tokens| {
        let [exact, rounded] = walks.map(|walk| {
            let rows = tokens.iter().flat_map(|token| walk.inputs(token.part).row(token.row));
            walk.inputs_of_expert(expert, rows.copied().collect())
        });
        let width = exact.len() / tokens.len();
        let mut sample = Sample::default();
        for ((exact, rounded), token) in exact.chunks(width).zip(rounded.chunks(width)).zip(tokens) {
            sample.push(exact, rounded, if token.margin >= 0.0 { 1.0 } else { WEIGHT_OF_NEAR_MISS });
        }
        sample
    })
}
