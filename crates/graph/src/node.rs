//! The tree of cached tokens.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use crate::{Adapters, Token};

/// Hands out cache slots, lowest first, so that the cache stays as small as the tokens in use.
#[derive(Default)]
pub(crate) struct Slots {
    free: RefCell<BinaryHeap<Reverse<u32>>>,
    end: Cell<u32>,
}

impl Slots {
    fn take(&self) -> u32 {
        self.free.borrow_mut().pop().map_or_else(|| self.end.replace(self.end.get() + 1), |Reverse(slot)| slot)
    }

    fn give_back(&self, slot: u32) {
        self.free.borrow_mut().push(Reverse(slot));
    }

    #[cfg(test)]
    pub fn in_use(&self) -> usize {
        self.end.get() as usize - self.free.borrow().len()
    }
}

/// A session's two kinds of slot.
#[derive(Default)]
pub(crate) struct Storage {
    pub tokens: Slots,
    pub memory: Slots,
    /// What was computed in an earlier epoch counts as not computed.
    pub epoch: Cell<u64>,
}

/// What all the sequences of one tree share.
pub(crate) struct Root {
    pub adapters: Adapters,
    /// The encoder's input, and where its keys and values go.
    pub source: Vec<Token>,
    pub memory: Vec<u32>,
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
        self.memory.iter().for_each(|&slot| self.storage.memory.give_back(slot));
    }
}

pub(crate) struct Link {
    pub root: Rc<Root>,
    parent: Option<Node>,
    depth: usize,
    pub token: Token,
    pub slot: u32,
    cached_in: Cell<Option<u64>>,
}

impl Link {
    /// Whether the slot holds this token's keys and values.
    pub fn is_cached(&self) -> bool {
        self.cached_in.get() == Some(self.root.storage.epoch.get())
    }

    pub fn mark_cached(&self) {
        self.cached_in.set(Some(self.root.storage.epoch.get()));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.depth > 0 {
            self.root.storage.tokens.give_back(self.slot);
        }
        // A loop, because dropping a long chain by recursion would overflow the stack.
        let mut next = self.parent.take();
        while let Some(mut last_owner) = next.and_then(|node| Rc::into_inner(node.0)) {
            next = last_owner.parent.take();
        }
    }
}

/// A counted handle to one token of a sequence, or to the empty start of one.
///
/// Cloning forks the sequence, and dropping rolls it back. A token is computed when a pass first needs it.
#[derive(Clone)]
pub struct Node(pub(crate) Rc<Link>);

impl Node {
    pub(crate) fn start(storage: Rc<Storage>, adapters: Adapters, source: &[Token]) -> Self {
        let memory = source.iter().map(|_| storage.memory.take()).collect();
        let root = Rc::new(Root { adapters, source: source.into(), memory, encoded_in: None.into(), storage });
        Self(Rc::new(Link { root, parent: None, depth: 0, token: 0, slot: 0, cached_in: None.into() }))
    }

    #[must_use]
    pub fn child(&self, token: Token) -> Self {
        let (root, slot) = (self.0.root.clone(), self.0.root.storage.tokens.take());
        Self(Rc::new(Link {
            root,
            parent: Some(self.clone()),
            depth: self.depth() + 1,
            token,
            slot,
            cached_in: None.into(),
        }))
    }

    /// The end of a chain of `tokens` that hangs from this node.
    #[must_use]
    pub fn extend(&self, tokens: &[Token]) -> Self {
        tokens.iter().fold(self.clone(), |node, &token| node.child(token))
    }

    /// The number of tokens up to and including this one.
    pub fn depth(&self) -> usize {
        self.0.depth
    }

    /// The tokens of cache that this sequence keeps alive, the encoder's included.
    pub fn tokens_held(&self) -> usize {
        self.depth() + self.0.root.source.len()
    }

    /// The node for the first `depth` tokens of this sequence.
    #[must_use]
    pub fn truncated(&self, depth: usize) -> Self {
        self.ancestry().find(|node| node.depth() <= depth).expect("the start has depth 0").clone()
    }

    /// Whether this sequence began with these adapters and this encoder input.
    pub fn began_with(&self, adapters: &Adapters, source: &[Token]) -> bool {
        self.0.root.adapters == *adapters && self.0.root.source == source
    }

    /// This node, its parent, and so on to the start.
    fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.0.parent.as_ref())
    }

    /// The tokens' nodes, newest first.
    pub(crate) fn history(&self) -> impl Iterator<Item = &Self> {
        self.ancestry().take(self.depth())
    }

    pub(crate) fn is_child_of(&self, other: &Self) -> bool {
        self.0.parent.as_ref().is_some_and(|parent| Rc::ptr_eq(&parent.0, &other.0))
    }
}
