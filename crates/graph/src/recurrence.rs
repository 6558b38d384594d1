//! Decides after which tokens recurrent layers keep a snapshot of their state.
//!
//! A token whose snapshot is missing is computed again from the nearest one, so this decides speed and memory, never a
//! result.

use std::rc::{Rc, Weak};

use kernels::Run;

use crate::batch::TokenRow;
use crate::node::Link;

pub(crate) struct Recurrence {
    /// A token whose depth is a multiple of this keeps its snapshot for as long as it lives.
    interval: usize,
    /// The other tokens that have a slot for a snapshot.
    holders: Vec<Weak<Link>>,
}

impl Recurrence {
    pub fn new(interval: usize) -> Self {
        Self { interval, holders: Vec::new() }
    }

    /// Cuts the rows of one graph into runs, and gives a slot to each row that something else may continue from.
    pub fn admit(&mut self, rows: &[TokenRow]) -> Vec<Run> {
        self.sweep();
        let mut runs = Vec::new();
        let mut first = 0;
        for (index, TokenRow { node, reads }) in rows.iter().enumerate() {
            let is_continued = rows.get(index + 1).is_some_and(|next| next.node.is_child_of(node));
            // Beside the batch and the next row, an owner is a caller's handle or another child.
            let has_other_owners = Rc::strong_count(&node.link) > reads.len() + usize::from(is_continued);
            let is_lasting = node.depth().is_multiple_of(self.interval);
            let to = (has_other_owners || is_lasting).then(|| self.slot_for(&node.link));
            if to.is_some() || !is_continued {
                let parent = rows[first].node.history().nth(1);
                let from = parent.map(|parent| parent.link.snapshot_slot.get().expect("the parent has a snapshot"));
                runs.push(Run { from, rows: first..index + 1, to });
                first = index + 1;
            }
        }
        runs
    }

    /// The slot that a snapshot after `link` is about to be written in.
    pub fn slot_for(&mut self, link: &Rc<Link>) -> u32 {
        let is_lasting = link.depth.is_multiple_of(self.interval);
        // The pass may fail while it writes there.
        link.has_snapshot.set(false);
        if let Some(slot) = link.snapshot_slot.get() {
            return slot;
        }
        let slot = link.root.storage.snapshots.take();
        link.snapshot_slot.set(Some(slot));
        if !is_lasting {
            self.holders.push(Rc::downgrade(link));
        }
        slot
    }

    /// Frees the snapshots of tokens that only their computed children keep alive.
    fn sweep(&mut self) {
        self.holders.retain(|holder| {
            let owners = holder.strong_count();
            let Some(link) = holder.upgrade() else { return false };
            if owners == link.settled_children.get() {
                link.drop_snapshot();
            }
            link.snapshot_slot.get().is_some()
        });
    }
}

/// Records that a graph with these `rows` and `runs` has written its snapshots.
pub(crate) fn mark_written(rows: &[TokenRow], runs: &[Run]) {
    for run in runs.iter().filter(|run| run.to.is_some()) {
        rows[run.rows.end - 1].node.link.has_snapshot.set(true);
    }
}
