//! The prefix tree: the prompts of running requests and the latest finished sequences, for requests to come to reuse.

use graph::{Node, Token};

/// A run of tokens that all the sequences below it share.
struct Branch {
    tokens: Vec<Token>,
    /// The node of its last token. A trunk has no tokens, and this is the start of its sequences.
    end: Node,
    children: Vec<Branch>,
    last_use: u64,
}

fn shared_length(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Branch {
    /// Adds `rest`, the tokens between this branch and `end`.
    fn insert(&mut self, rest: &[Token], end: &Node, now: u64) {
        self.last_use = now;
        let Some(first) = rest.first() else { return };
        let Some(child) = self.children.iter_mut().find(|child| child.tokens[0] == *first) else {
            self.children.push(Self { tokens: rest.into(), end: end.clone(), children: Vec::new(), last_use: now });
            return;
        };
        let shared = shared_length(&child.tokens, rest);
        if shared < child.tokens.len() {
            child.split(shared);
        }
        child.insert(&rest[shared..], end, now);
        child.join_only_child();
    }

    /// Moves the tokens from `length` on into a child.
    fn split(&mut self, length: usize) {
        let tokens = self.tokens.split_off(length);
        let fork = self.end.truncated(self.end.depth() - tokens.len());
        let end = std::mem::replace(&mut self.end, fork);
        let children = std::mem::take(&mut self.children);
        self.children.push(Self { tokens, end, children, last_use: self.last_use });
    }

    fn join_only_child(&mut self) {
        if self.children.len() == 1 {
            let child = self.children.remove(0);
            self.tokens.extend(child.tokens);
            self.end = child.end;
            self.children = child.children;
        }
    }

    /// When the sequence below it that has been unused for longest was last used.
    fn oldest_use(&self) -> u64 {
        self.children.iter().map(Self::oldest_use).min().unwrap_or(self.last_use)
    }

    fn sequence_count(&self) -> usize {
        self.children.iter().map(Self::sequence_count).sum::<usize>().max(1)
    }

    fn token_count(&self) -> usize {
        self.tokens.len() + self.children.iter().map(Self::token_count).sum::<usize>()
    }
}

/// Removes the sequence that has been unused for longest, but for what it shares with others.
fn evict_oldest(branches: &mut Vec<Branch>) {
    let Some(index) = (0..branches.len()).min_by_key(|&index| branches[index].oldest_use()) else { return };
    let branch = &mut branches[index];
    evict_oldest(&mut branch.children);
    if branch.children.is_empty() {
        branches.swap_remove(index);
    } else if !branch.tokens.is_empty() {
        branch.join_only_child();
    }
}

#[derive(Default)]
pub(crate) struct PrefixTree {
    /// One for each set of adapters and encoder input.
    trunks: Vec<Branch>,
    clock: u64,
}

impl PrefixTree {
    /// The node for as many of the first `tokens` as are known, in the tree whose start `is_wanted`.
    pub fn longest_prefix(&self, is_wanted: impl Fn(&Node) -> bool, tokens: &[Token]) -> Option<Node> {
        let mut branch = self.trunks.iter().find(|trunk| is_wanted(&trunk.end))?;
        let mut known = 0;
        while let Some(child) = branch.children.iter().find(|child| child.tokens.first() == tokens.get(known)) {
            let shared = shared_length(&child.tokens, &tokens[known..]);
            known += shared;
            branch = child;
            if shared < child.tokens.len() {
                break;
            }
        }
        Some(branch.end.truncated(known))
    }

    /// Keeps the sequence of `tokens` that ends in `end`, in the tree whose start `is_wanted`.
    pub fn insert(&mut self, is_wanted: impl Fn(&Node) -> bool, tokens: &[Token], end: &Node) {
        self.clock += 1;
        let index = self.trunks.iter().position(|trunk| is_wanted(&trunk.end)).unwrap_or(self.trunks.len());
        if index == self.trunks.len() {
            self.trunks.push(Branch { tokens: Vec::new(), end: end.truncated(0), children: Vec::new(), last_use: 0 });
        }
        self.trunks[index].insert(tokens, end, self.clock);
    }

    /// Evicts the least recently used sequences until at most `count` are left.
    pub fn keep_sequences(&mut self, count: usize) {
        while self.trunks.iter().map(Branch::sequence_count).sum::<usize>() > count {
            evict_oldest(&mut self.trunks);
        }
    }

    /// Evicts the least recently used sequences until the rest hold at most `count` tokens of cache.
    pub fn keep_tokens(&mut self, count: usize) {
        while self.trunks.iter().map(|trunk| trunk.end.tokens_held() + trunk.token_count()).sum::<usize>() > count {
            evict_oldest(&mut self.trunks);
        }
    }

    /// Evicts the trees whose start `is_unwanted`.
    pub fn forget(&mut self, is_unwanted: impl Fn(&Node) -> bool) {
        self.trunks.retain(|trunk| !is_unwanted(&trunk.end));
    }
}
