//! The tree of cached tokens.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use crate::storage::Storage;
use crate::{Adapter, Adapters, Model, Token};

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
    pub depth: usize,
    pub token: Token,
    pub slot: u32,
    /// Held only while the token is in sight of some sequence's end.
    pub window_slot: Cell<Option<u32>>,
    /// Where recurrent layers keep their state after this token, and whether a pass has finished writing it.
    pub snapshot_slot: Cell<Option<u32>>,
    pub has_snapshot: Cell<bool>,
    /// Whether it is rotated with LongRoPE's long factors.
    pub is_long: bool,
    /// For a short token, the same token in a sequence that has outgrown the short context.
    long_twin: RefCell<Weak<Link>>,
    /// For the first token past the short context, the short twin of its parent.
    short_parent: Option<Node>,
    cached_in: Cell<Option<u64>>,
    /// Whether it has been computed, and no pass is about to compute it again.
    is_settled: Cell<bool>,
    pub settled_children: Cell<usize>,
}

impl Link {
    fn new(root: Rc<Root>, parent: Option<Node>, token: Token, slot: u32) -> Self {
        Self {
            depth: parent.as_ref().map_or(0, |parent| parent.depth() + 1),
            is_long: parent.as_ref().is_some_and(|parent| parent.link.is_long),
            root,
            parent,
            token,
            slot,
            window_slot: Cell::new(None),
            snapshot_slot: Cell::new(None),
            has_snapshot: Cell::new(false),
            long_twin: RefCell::default(),
            short_parent: None,
            cached_in: Cell::new(None),
            is_settled: Cell::new(false),
            settled_children: Cell::new(0),
        }
    }

    /// Whether every layer has this token's keys and values.
    pub fn is_cached(&self) -> bool {
        self.cached_in.get() == Some(self.root.storage.epoch.get())
    }

    /// Whether a child can be computed without computing this token again.
    pub fn can_be_continued(&self) -> bool {
        self.is_cached() && (self.has_snapshot.get() || !self.root.storage.is_recurrent)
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

    pub fn drop_snapshot(&self) {
        self.has_snapshot.set(false);
        if let Some(slot) = self.snapshot_slot.take() {
            self.root.storage.snapshots.give_back(slot);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.depth > 0 {
            self.root.storage.tokens.give_back(self.slot);
        }
        self.leave_window();
        self.drop_snapshot();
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
        if self.link.root.storage.short_context != Some(self.depth()) {
            return Self { link: Rc::new(self.link_below(token)) };
        }
        let mut link = self.long_twin().link_below(token);
        link.short_parent = Some(self.clone());
        Self { link: Rc::new(link) }
    }

    fn link_below(&self, token: Token) -> Link {
        let root = self.link.root.clone();
        let slot = root.storage.tokens.take();
        Link::new(root, Some(self.clone()), token, slot)
    }

    /// When a sequence outgrows LongRoPE's short context, transformers computes all of it again with the long factors.
    /// This is the same sequence, in nodes that will be computed so.
    fn long_twin(&self) -> Self {
        let twin_of = |node: &Self| node.link.long_twin.borrow().upgrade().map(|link| Self { link });
        let without_twin: Vec<_> = self.history().take_while(|node| twin_of(node).is_none()).collect();
        let known = self.truncated(self.depth() - without_twin.len());
        // Both kinds of sequence hang from the one start.
        let mut twin = twin_of(&known).unwrap_or(known);
        for short in without_twin.into_iter().rev() {
            let mut link = twin.link_below(short.link.token);
            link.is_long = true;
            twin = Self { link: Rc::new(link) };
            short.link.long_twin.replace(Rc::downgrade(&twin.link));
        }
        twin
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
        let mut node = self;
        while node.depth() > depth {
            node = node.link.short_parent.as_ref().or(node.parent()).expect("only the start has no parent");
        }
        node.clone()
    }

    /// The node at `depth` that this one is computed from. Unlike [`Self::truncated`], it keeps LongRoPE's long factors.
    #[must_use]
    pub fn ancestor(&self, depth: usize) -> Self {
        std::iter::successors(Some(self), |node| node.parent())
            .find(|node| node.depth() <= depth)
            .unwrap_or(self)
            .clone()
    }

    /// Whether it is rotated as a sequence that ends here is. An [ancestor](Self::ancestor) may not be.
    pub fn has_own_rotation(&self) -> bool {
        self.link.is_long == self.link.root.storage.short_context.is_some_and(|most| self.depth() > most)
    }

    /// Whether this sequence began with these adapters and this encoder input.
    pub fn began_with(&self, adapters: &Adapters, source: &[Token]) -> bool {
        self.link.root.adapters == *adapters && self.link.root.source == source
    }

    /// Whether this sequence began with `adapter`, alone or among others.
    pub fn uses(&self, adapter: &Arc<Adapter>) -> bool {
        self.link.root.adapters.contains(adapter)
    }

    pub(crate) fn parent(&self) -> Option<&Self> {
        self.link.parent.as_ref()
    }

    /// The tokens' nodes, newest first.
    pub(crate) fn history(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.parent()).take(self.depth())
    }

    pub(crate) fn is_child_of(&self, other: &Self) -> bool {
        self.parent().is_some_and(|parent| Rc::ptr_eq(&parent.link, &other.link))
    }
}
