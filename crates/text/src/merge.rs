//! Pairwise merging, which byte-level BPE and SentencePiece BPE share.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Splits `text` into characters, then joins neighbours, lowest rank first and leftmost on ties.
///
/// `rank` gets two neighbours as one string, and where they meet. The time is n log n, even for one huge word.
pub(crate) fn merge<R: Ord>(text: &str, mut rank: impl FnMut(&str, usize) -> Option<R>) -> Vec<&str> {
    const GONE: usize = usize::MAX;
    // For each byte at which a symbol starts: where it ends, and where the one before it starts.
    let mut ends = vec![GONE; text.len() + 1];
    let mut previous = vec![GONE; text.len() + 1];
    for (start, character) in text.char_indices() {
        ends[start] = start + character.len_utf8();
        previous[ends[start]] = start;
    }
    let mut pair_at = |ends: &[usize], start: usize| {
        let middle = *ends.get(start)?;
        let end = Some(ends[middle]).filter(|&end| end != GONE)?;
        Some(Reverse((rank(&text[start..end], middle - start)?, start, middle, end)))
    };
    let mut pairs: BinaryHeap<_> = text.char_indices().filter_map(|(start, _)| pair_at(&ends, start)).collect();
    while let Some(Reverse((_, start, middle, end))) = pairs.pop() {
        if ends[start] == middle && ends[middle] == end {
            ends[start] = end;
            ends[middle] = GONE;
            previous[end] = start;
            pairs.extend([previous[start], start].into_iter().filter_map(|start| pair_at(&ends, start)));
        }
    }
    (0..text.len()).filter(|&start| ends[start] != GONE).map(|start| &text[start..ends[start]]).collect()
}
