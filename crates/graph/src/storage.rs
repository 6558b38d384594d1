//! The slots that a session's tokens take in its caches.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Hands out slots of a KV cache, lowest first, so that the cache stays as small as the tokens in use.
#[derive(Default)]
pub(crate) struct Slots {
    free: RefCell<BinaryHeap<Reverse<u32>>>,
    end: Cell<u32>,
}

impl Slots {
    pub fn take(&self) -> u32 {
        match self.free.borrow_mut().pop() {
            Some(Reverse(slot)) => slot,
            None => self.end.replace(self.end.get() + 1),
        }
    }

    pub fn give_back(&self, slot: u32) {
        self.free.borrow_mut().push(Reverse(slot));
    }

    #[cfg(test)]
    pub fn in_use(&self) -> usize {
        self.end.get() as usize - self.free.borrow().len()
    }

    /// The most that have been in use at once.
    #[cfg(test)]
    pub fn peak(&self) -> usize {
        self.end.get() as usize
    }
}

/// A session's slots.
#[derive(Default)]
pub(crate) struct Storage {
    /// For layers that see every token, for those with a window, and for the encoder's output.
    pub tokens: Slots,
    pub windowed_tokens: Slots,
    pub sources: Slots,
    /// For the states of recurrent layers.
    pub snapshots: Slots,
    pub is_recurrent: bool,
    /// With LongRoPE, the most tokens that a sequence has while it uses the short factors.
    pub short_context: Option<usize>,
    /// The widest window of any layer.
    pub window: Option<usize>,
    /// What was computed in an earlier epoch counts as not computed.
    pub epoch: Cell<u64>,
}
