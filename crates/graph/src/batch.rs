//! What a pass is asked for, and the pure lowering of that to the arrays that a graph reads.

use std::rc::Rc;

use kernels::View;
use rustc_hash::FxHashMap;

use crate::node::Root;
use crate::{Adapters, Error, Node, Token};

/// Claims one result from a pass's [`Outputs`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket(usize);

/// The nodes whose logits the next pass must give. Ancestors that are not cached yet are computed with them.
#[derive(Default)]
pub struct Batch {
    reads: Vec<Read>,
}

#[derive(Clone)]
struct Read {
    node: Node,
    early_layers: Vec<usize>,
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

    pub fn is_empty(&self) -> bool {
        self.reads.is_empty()
    }

    pub(crate) fn one_by_one(&self) -> impl Iterator<Item = Self> {
        self.reads.iter().map(|read| Self { reads: vec![read.clone()] })
    }

    /// Every node to compute, once, with parents first, and the tickets that read it.
    pub(crate) fn rows(&self) -> Vec<Row<'_>> {
        let (mut rows, mut by_slot) = (Vec::new(), FxHashMap::default());
        for (ticket, read) in self.reads.iter().enumerate() {
            let needed = |(age, node): &(usize, &Node)| {
                (*age == 0 || !node.0.is_cached()) && !by_slot.contains_key(&node.0.slot)
            };
            let missing: Vec<_> = read.node.history().enumerate().take_while(needed).collect();
            for (_, node) in missing.into_iter().rev() {
                by_slot.insert(node.0.slot, rows.len());
                rows.push(Row { node, reads: Vec::new() });
            }
            rows[by_slot[&read.node.0.slot]].reads.push((Ticket(ticket), &read.early_layers));
        }
        rows
    }
}

pub(crate) struct Row<'a> {
    pub node: &'a Node,
    pub reads: Vec<(Ticket, &'a [usize])>,
}

/// Which cells each row of a pass sees.
#[derive(Default)]
pub(crate) struct Sight {
    pub slots: Vec<u32>,
    pub views: Vec<View>,
}

/// The rows of one graph, as flat arrays.
#[derive(Default)]
pub(crate) struct Lowered<'a> {
    pub tokens: Vec<Token>,
    pub positions: Vec<usize>,
    pub adapters: Vec<&'a Adapters>,
    /// Where each row's keys and values go.
    pub slots: Vec<u32>,
    pub own: Sight,
    /// The encoder's cells.
    pub memory: Sight,
    /// The rows whose final logits are wanted, and (layer, row) for early ones, sorted by layer.
    pub outputs: Vec<usize>,
    pub early_outputs: Vec<(usize, usize)>,
}

impl<'a> Lowered<'a> {
    /// Decoder rows: each sees itself and its ancestors, the last `window` of them if there is one.
    pub fn causal(rows: &[Row<'a>], window: Option<usize>) -> Self {
        let mut lowered = Self::default();
        for (index, Row { node, reads }) in rows.iter().enumerate() {
            let previous = index.checked_sub(1).map(|index| rows[index].node);
            let length = node.depth().min(window.unwrap_or(usize::MAX));
            let own = &mut lowered.own;
            // A chain shares one list of slots.
            if previous.is_some_and(|previous| node.is_child_of(previous)) {
                own.slots.push(node.0.slot);
            } else {
                let start = own.slots.len();
                own.slots.extend(node.history().take(length).map(|node| node.0.slot));
                own.slots[start..].reverse();
            }
            own.views.push(View { start: own.slots.len() - length, length, position: length - 1 });

            let (root, memory) = (&node.0.root, &mut lowered.memory);
            if !previous.is_some_and(|previous| Rc::ptr_eq(&previous.0.root, root)) {
                memory.slots.extend(&root.memory);
            }
            memory.views.push(View {
                start: memory.slots.len() - root.memory.len(),
                length: root.memory.len(),
                position: 0,
            });

            lowered.push(node.0.token, node.depth() - 1, &root.adapters, node.0.slot);
            lowered.outputs.extend((!reads.is_empty()).then_some(index));
            lowered.early_outputs.extend(reads.iter().flat_map(|(_, layers)| *layers).map(|&layer| (layer, index)));
        }
        lowered.early_outputs.sort_unstable();
        lowered.early_outputs.dedup();
        lowered
    }

    /// Encoder rows, packed without padding: each sees its whole source. Their own keys are needed for one
    /// layer only and take slots from 0 up; `memory` lists where the decoder will look for them.
    pub fn sources(roots: &[&'a Root]) -> Self {
        let mut lowered = Self::default();
        for root in roots {
            let (start, length) = (lowered.tokens.len(), root.source.len());
            for (position, &token) in root.source.iter().enumerate() {
                lowered.push(token, position, &root.adapters, (start + position) as u32);
                lowered.own.views.push(View { start, length, position });
            }
            lowered.memory.slots.extend(&root.memory);
        }
        lowered.own.slots = lowered.slots.clone();
        lowered
    }

    fn push(&mut self, token: Token, position: usize, adapters: &'a Adapters, slot: u32) {
        self.tokens.push(token);
        self.positions.push(position);
        self.adapters.push(adapters);
        self.slots.push(slot);
    }
}

/// The logits that a pass computed.
pub struct Outputs {
    vocabulary: usize,
    /// One matrix for each graph that the pass was split into.
    matrices: Vec<Vec<f32>>,
    /// For each ticket: its matrix, and its rows there, final logits first.
    places: Vec<(usize, Vec<usize>)>,
}

impl Outputs {
    pub(crate) fn new(batch: &Batch, vocabulary: usize) -> Self {
        Self { vocabulary, matrices: Vec::new(), places: vec![Default::default(); batch.reads.len()] }
    }

    /// Takes a graph's logits: a row for each of its `outputs`, then for each of its `early_outputs`.
    pub(crate) fn add(&mut self, rows: &[Row], lowered: &Lowered, logits: Vec<f32>) {
        for (output, &row) in lowered.outputs.iter().enumerate() {
            for &(ticket, layers) in &rows[row].reads {
                let early = |&layer| {
                    lowered.outputs.len() + lowered.early_outputs.partition_point(|&entry| entry < (layer, row))
                };
                self.places[ticket.0] =
                    (self.matrices.len(), [output].into_iter().chain(layers.iter().map(early)).collect());
            }
        }
        self.matrices.push(logits);
    }

    /// Adds the results of the next tickets.
    pub(crate) fn append(&mut self, later: Self) {
        self.places.extend(later.places.into_iter().map(|(matrix, rows)| (self.matrices.len() + matrix, rows)));
        self.matrices.extend(later.matrices);
    }

    pub(crate) fn are_finite(&self) -> bool {
        self.matrices.iter().all(|logits| kernels::all_finite(logits))
    }

    pub fn logits(&self, ticket: Ticket) -> Result<&[f32], Error> {
        self.row(ticket, 0)
    }

    /// The logits of the early layers, in the order in which they were asked for.
    pub fn early_logits(&self, ticket: Ticket) -> Result<Vec<&[f32]>, Error> {
        (1..self.places[ticket.0].1.len()).map(|index| self.row(ticket, index)).collect()
    }

    fn row(&self, ticket: Ticket, index: usize) -> Result<&[f32], Error> {
        let (matrix, rows) = &self.places[ticket.0];
        let logits = &self.matrices[*matrix][rows[index] * self.vocabulary..][..self.vocabulary];
        if kernels::all_finite(logits) { Ok(logits) } else { Err(Error::NotFinite) }
    }
}

#[cfg(test)]
mod tests;
