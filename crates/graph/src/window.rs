//! Frees the keys and values that sliding windows have left behind.
//!
//! A token that is freed and needed after all is computed again, so this decides speed and memory, never a result.

use std::rc::{Rc, Weak};

use rustc_hash::FxHashSet;

use crate::Node;
use crate::batch::TokenRow;
use crate::node::Link;

/// A sweep reads every holder, so one is due only when there are this many more, and an eighth.
const SWEEP_STEP: usize = 32;

pub(crate) struct Window {
    /// How many tokens stay before each end of a sequence.
    kept: usize,
    /// The tokens that have a slot in the windowed layers.
    holders: Vec<Weak<Link>>,
    holders_after_sweep: usize,
}

impl Window {
    pub fn new(size: usize) -> Self {
        // A little more than the window, so that a sequence can go back a few tokens at no cost.
        Self { kept: size.saturating_add(size / 8), holders: Vec::new(), holders_after_sweep: 0 }
    }

    /// Gives a slot to each row that lacks one.
    pub fn admit(&mut self, rows: &[TokenRow]) {
        if self.holders.len() >= self.holders_after_sweep * 9 / 8 + SWEEP_STEP {
            self.sweep();
        }
        for TokenRow { node, .. } in rows {
            if node.link.window_slot.get().is_none() {
                node.link.window_slot.set(Some(node.link.root.storage.windowed_tokens.take()));
                self.holders.push(Rc::downgrade(&node.link));
            }
        }
    }

    fn sweep(&mut self) {
        let mut in_sight = FxHashSet::default();
        for holder in &self.holders {
            let owners = holder.strong_count();
            let Some(link) = holder.upgrade() else { continue };
            // Any other owner is a caller's handle, or a child that has yet to be computed.
            if owners > link.settled_children.get() {
                in_sight.extend(Node { link }.history().take(self.kept).map(|node| node.link.slot));
            }
        }
        self.holders.retain(|holder| {
            let Some(link) = holder.upgrade() else { return false };
            if !in_sight.contains(&link.slot) {
                link.leave_window();
            }
            link.window_slot.get().is_some()
        });
        self.holders_after_sweep = self.holders.len();
    }
}
