//! What a pass is asked for, and the tokens that it must compute for that.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Node;

/// Claims one result from a pass's [`Outputs`](crate::Outputs).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket(pub(crate) usize);

/// The nodes whose logits the next pass must give. Ancestors that are not cached yet are computed with them.
#[derive(Default)]
pub struct Batch {
    reads: Vec<Read>,
    /// Nodes to compute without their logits.
    prefills: Vec<Node>,
    /// The slots of all tokens that `prefill` has counted.
    counted: FxHashSet<u32>,
}

#[derive(Clone)]
struct Read {
    node: Node,
    early_layers: Vec<usize>,
}

/// How much of a sequence [`Batch::prefill`] took.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prefill {
    /// The tokens that it added to the pass, the encoder's included.
    pub tokens: usize,
    /// Whether they reach the end of the sequence.
    pub is_whole: bool,
}

/// One token that a pass computes.
pub(crate) struct TokenRow<'a> {
    pub node: &'a Node,
    /// The tickets that read it, each with its early layers.
    pub reads: Vec<(Ticket, &'a [usize])>,
}

impl Batch {
    /// Asks for the logits that follow `node`, which must be a token and not the start of a sequence.
    pub fn read(&mut self, node: &Node) -> Ticket {
        self.read_layers(node, &[])
    }

    /// Also asks for the output head applied, without the final norm, to the input of each of `early_layers`.
    pub fn read_layers(&mut self, node: &Node, early_layers: &[usize]) -> Ticket {
        assert!(node.depth() > 0, "an empty sequence has no logits");
        self.reads.push(Read { node: node.clone(), early_layers: early_layers.into() });
        Ticket(self.reads.len() - 1)
    }

    /// Asks for the logits that follow each token of the sequence `end` whose depth is in `depths`, oldest first.
    pub fn read_along(&mut self, end: &Node, depths: Range<usize>) -> Vec<Ticket> {
        let earlier = end.history().skip_while(|node| node.depth() >= depths.end);
        let nodes: Vec<_> = earlier.take_while(|node| node.depth() >= depths.start).collect();
        nodes.into_iter().rev().map(|node| self.read(node)).collect()
    }

    /// Has the pass compute, without logits, up to `budget` of the tokens up to `node` that are not cached yet.
    ///
    /// An encoder's input cannot be split, so it is taken whole if the budget is above zero.
    pub fn prefill(&mut self, node: &Node, budget: usize) -> Prefill {
        let is_missing = |node: &&Node| !node.link.can_be_continued() && !self.counted.contains(&node.link.slot);
        let mut missing: Vec<_> = node.history().take_while(is_missing).collect();
        missing.reverse();
        for node in &missing {
            // Sliding windows must keep what the next piece starts from.
            node.link.set_settled(false);
        }
        let taken = &missing[..missing.len().min(budget)];
        let mut tokens = taken.len();
        if let Some(&last) = taken.last() {
            let root = &last.link.root;
            if !root.is_encoded() && !self.prefills.iter().any(|other| Rc::ptr_eq(&other.link.root, root)) {
                tokens += root.source.len();
            }
            self.counted.extend(taken.iter().map(|node| node.link.slot));
            self.prefills.push(last.clone());
        }
        Prefill { tokens, is_whole: taken.len() == missing.len() }
    }

    /// Whether there is nothing to compute.
    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.prefills.is_empty()
    }

    /// How many rows of logits have been asked for.
    pub fn ticket_count(&self) -> usize {
        self.reads.len()
    }

    /// A batch for each read, and then one for each prefill.
    pub(crate) fn one_by_one(&self) -> impl Iterator<Item = Self> {
        let reads = self.reads.iter().map(|read| Self { reads: vec![read.clone()], ..Self::default() });
        reads.chain(self.prefills.iter().map(|node| Self { prefills: vec![node.clone()], ..Self::default() }))
    }

    /// Every node to compute, once, with parents first.
    pub(crate) fn rows(&self) -> Vec<TokenRow<'_>> {
        let mut rows = Vec::new();
        let mut row_of_slot = FxHashMap::default();
        for wanted in self.reads.iter().map(|read| &read.node).chain(&self.prefills) {
            let missing = missing_for(wanted, |node| row_of_slot.contains_key(&node.link.slot));
            for node in missing.into_iter().rev() {
                row_of_slot.insert(node.link.slot, rows.len());
                rows.push(TokenRow { node, reads: Vec::new() });
            }
        }
        for (index, read) in self.reads.iter().enumerate() {
            rows[row_of_slot[&read.node.link.slot]].reads.push((Ticket(index), &read.early_layers));
        }
        rows
    }
}

/// `wanted`, and the ancestors that must be computed for it and are not planned yet; newest first.
fn missing_for(wanted: &Node, is_planned: impl Fn(&Node) -> bool) -> Vec<&Node> {
    // Without a window, a cached token's ancestors are all cached. With one, any of them may have been freed.
    let enough_cached = wanted.link.root.storage.window.map_or(1, |window| window - 1);
    let mut missing = Vec::new();
    let mut cached_in_a_row = 0;
    for node in wanted.history().take_while(|node| !is_planned(node)) {
        if missing.is_empty() || !node.link.can_be_continued() {
            missing.push(node);
            cached_in_a_row = 0;
        } else {
            cached_in_a_row += 1;
            if cached_in_a_row >= enough_cached {
                break;
            }
        }
    }
    missing
}
