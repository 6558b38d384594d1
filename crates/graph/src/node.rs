//! The tree of cached tokens.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::sync::Arc;

use crate::{Adapter, Adapters, Model, Token};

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

    fn give_back(&self, slot: u32) {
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
    /// The widest window of any layer.
    pub window: Option<usize>,
    /// What was computed in an earlier epoch counts as not computed.
    pub epoch: Cell<u64>,
}

/// What all the sequences of one tree share.
pub(crate) struct Root {
    /// The model that computes them, if it is not the session's own.
    pub variant: Option<Arc<Model>>,
    pub adapters: Adapters,
    /// The encoder's input, and where its keys and values go.
    pub source: Vec<Token>,
    pub source_slots: Vec<u32>,
    encoded_in: Cell<Option<u64>>,
    pub storage: Rc<Storage>,
}

impl Root {
    pub fn is_encoded(&self) -> bool {
        self.source.is_empty() || self.encoded_in.get() == Some(self.storage.epoch.get())
    }

    pub fn mark_encoded(&self) {
        self.encoded_in.set(Some(self.storage.epoch.get()));
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        for &slot in &self.source_slots {
            self.storage.sources.give_back(slot);
        }
    }
}

/// One token of a tree.
pub(crate) struct Link {
    pub root: Rc<Root>,
    parent: Option<Node>,
    depth: usize,
    pub token: Token,
    pub slot: u32,
    /// Held only while the token is in sight of some sequence's end.
    pub window_slot: Cell<Option<u32>>,
    cached_in: Cell<Option<u64>>,
    /// Whether it has been computed, and no pass is about to compute it again.
    is_settled: Cell<bool>,
    pub settled_children: Cell<usize>,
}

impl Link {
    fn new(root: Rc<Root>, parent: Option<Node>, token: Token, slot: u32) -> Self {
        Self {
            depth: parent.as_ref().map_or(0, |parent| parent.depth() + 1),
            root,
            parent,
            token,
            slot,
            window_slot: Cell::new(None),
            cached_in: Cell::new(None),
            is_settled: Cell::new(false),
            settled_children: Cell::new(0),
        }
    }

    /// Whether every layer has this token's keys and values.
    pub fn is_cached(&self) -> bool {
        self.cached_in.get() == Some(self.root.storage.epoch.get())
    }

    pub fn mark_cached(&self) {
        self.cached_in.set(Some(self.root.storage.epoch.get()));
    }

    pub fn set_settled(&self, is_settled: bool) {
        if self.is_settled.replace(is_settled) != is_settled
            && let Some(parent) = &self.parent
        {
            parent.link.settled_children.update(|count| if is_settled { count + 1 } else { count - 1 });
        }
    }

    /// Gives up its place in the windowed layers. A pass that needs it after all computes it again.
    pub fn leave_window(&self) {
        if let Some(slot) = self.window_slot.take() {
            self.root.storage.windowed_tokens.give_back(slot);
            self.cached_in.set(None);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.depth > 0 {
            self.root.storage.tokens.give_back(self.slot);
        }
        self.leave_window();
        self.set_settled(false);
        // A loop, because dropping a long chain by recursion would overflow the stack.
        let mut next = self.parent.take();
        while let Some(mut last_owner) = next.and_then(|node| Rc::into_inner(node.link)) {
            last_owner.set_settled(false);
            next = last_owner.parent.take();
        }
    }
}

/// A counted handle to one token of a sequence, or to the empty start of one.
///
/// Cloning forks the sequence, and dropping rolls it back. A token is computed when a pass first needs it.
#[derive(Clone)]
pub struct Node {
    pub(crate) link: Rc<Link>,
}

impl Node {
    pub(crate) fn start(
        storage: Rc<Storage>,
        variant: Option<Arc<Model>>,
        adapters: Adapters,
        source: &[Token],
    ) -> Self {
        let source_slots = source.iter().map(|_| storage.sources.take()).collect();
        let root = Root { variant, adapters, source: source.into(), source_slots, encoded_in: None.into(), storage };
        Self { link: Rc::new(Link::new(Rc::new(root), None, 0, 0)) }
    }

    /// This sequence followed by `token`.
    #[must_use]
    pub fn child(&self, token: Token) -> Self {
        let root = self.link.root.clone();
        let slot = root.storage.tokens.take();
        Self { link: Rc::new(Link::new(root, Some(self.clone()), token, slot)) }
    }

    /// The end of a chain of `tokens` that hangs from this node.
    #[must_use]
    pub fn extend(&self, tokens: &[Token]) -> Self {
        tokens.iter().fold(self.clone(), |node, &token| node.child(token))
    }

    /// The number of tokens up to and including this one.
    pub fn depth(&self) -> usize {
        self.link.depth
    }

    /// The tokens of cache that this sequence keeps alive, the encoder's included.
    pub fn tokens_held(&self) -> usize {
        self.depth() + self.link.root.source.len()
    }

    /// The node for the first `depth` tokens of this sequence.
    #[must_use]
    pub fn truncated(&self, depth: usize) -> Self {
        self.ancestry().find(|node| node.depth() <= depth).expect("the start has depth 0").clone()
    }

    /// Whether this sequence began with these adapters and this encoder input.
    pub fn began_with(&self, adapters: &Adapters, source: &[Token]) -> bool {
        self.link.root.adapters == *adapters && self.link.root.source == source
    }

    /// Whether this sequence began with `adapter`, alone or among others.
    pub fn uses(&self, adapter: &Arc<Adapter>) -> bool {
        self.link.root.adapters.contains(adapter)
    }

    /// This node, its parent, and so on to the start.
    fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.link.parent.as_ref())
    }

    /// The tokens' nodes, newest first.
    pub(crate) fn history(&self) -> impl Iterator<Item = &Self> {
        self.ancestry().take(self.depth())
    }

    pub(crate) fn is_child_of(&self, other: &Self) -> bool {
        self.link.parent.as_ref().is_some_and(|parent| Rc::ptr_eq(&parent.link, &other.link))
    }
}
