//! Copying what a session has computed for a sequence out of it, and into another.
//!
//! The bytes mean something only to a session with the same model, adapters, cache types and arithmetic. They are each
//! layer's keys and values, and then each token's snapshots if it has any.

use std::io::{self, Write};
use std::ops::Range;

use super::Session;
use crate::Node;
use crate::batch::TokenRow;
use crate::layers::KvCache;

/// The nodes of the sequence `end` after its first `skipped` tokens, oldest first.
fn nodes_after(end: &Node, skipped: usize) -> Vec<&Node> {
    let mut nodes: Vec<_> = end.history().take(end.depth().saturating_sub(skipped)).collect();
    nodes.reverse();
    nodes
}

fn slots(nodes: &[&Node], is_windowed: bool) -> Vec<u32> {
    let slot = |node: &&Node| if is_windowed { node.link.window_slot.get() } else { Some(node.link.slot) };
    nodes.iter().map(|node| slot(node).expect("a computed token has its slots")).collect()
}

impl Session {
    /// Whether sequences can be saved and restored: all of the cache is on the CPU, and none of it is ever freed.
    pub fn can_save(&self) -> bool {
        self.options.keep_cache && self.options.keep_windows && self.device.is_none()
    }

    /// How many of the first tokens of the sequence `end` are computed.
    pub fn computed_tokens(&self, end: &Node) -> usize {
        end.history().find(|node| node.link.is_cached()).map_or(0, Node::depth)
    }

    /// How many of them a pass can go on from. A recurrent layer needs a snapshot for that.
    pub fn resumable_tokens(&self, end: &Node) -> usize {
        end.history().find(|node| node.link.can_be_continued()).map_or(0, Node::depth)
    }

    /// Each cache of the decoder's own tokens once, and whether it has a window.
    fn own_caches(&self) -> impl Iterator<Item = (&KvCache, bool)> {
        let shapes = self.model.network.stack.blocks.iter().map(|block| block.state_shape());
        let owners = shapes.zip(&self.state.decoder).filter(|(shape, _)| shape.own.is_some());
        owners.filter_map(|(shape, state)| Some((state.own.as_deref()?, shape.window.is_some())))
    }

    /// Writes the tokens of `end` after the first `skipped`, which must all be computed. With none skipped, it writes
    /// the encoder's output too.
    pub fn save(&self, end: &Node, skipped: usize, out: &mut dyn Write) -> io::Result<()> {
        assert!(self.can_save() && self.computed_tokens(end) == end.depth());
        let nodes = nodes_after(end, skipped);
        for cache in self.state.decoder.iter().filter_map(|state| state.source.as_ref()).filter(|_| skipped == 0) {
            cache.host.borrow().save(&end.link.root.source_slots, out)?;
        }
        for (cache, is_windowed) in self.own_caches() {
            cache.host.borrow().save(&slots(&nodes, is_windowed), out)?;
        }
        for node in nodes {
            let slot = node.link.snapshot_slot.get().filter(|_| node.link.has_snapshot.get());
            out.write_all(&[slot.is_some().into()])?;
            let Some(slot) = slot else { continue };
            for snapshots in self.state.decoder.iter().flat_map(|state| &state.snapshots) {
                snapshots.borrow().save(slot, out)?;
            }
        }
        Ok(())
    }

    /// Takes from `saved`, which [`Self::save`] wrote for the tokens in `span`, what the sequence `end` lacks of them.
    /// Its tokens before the span must be computed. `None` if the bytes are too few.
    pub fn restore(&mut self, end: &Node, span: Range<usize>, mut saved: &[u8]) -> Option<()> {
        let computed = self.computed_tokens(end);
        assert!(self.can_save() && computed >= span.start.min(end.depth()));
        let all = nodes_after(end, span.start);
        let all = &all[..all.len().min(span.len())];
        let first = computed.saturating_sub(span.start).min(all.len());
        let missing = &all[first..];
        if let Some(window) = &mut self.window {
            window.admit(&missing.iter().map(|node| TokenRow { node, reads: Vec::new() }).collect::<Vec<_>>());
        }

        let root = &end.link.root;
        for cache in self.state.decoder.iter().filter_map(|state| state.source.as_ref()).filter(|_| span.start == 0) {
            cache.host.borrow_mut().restore(&self.pool, &mut saved, root.source.len(), 0, &root.source_slots)?;
        }
        for (cache, is_windowed) in self.own_caches() {
            cache.host.borrow_mut().restore(&self.pool, &mut saved, span.len(), first, &slots(missing, is_windowed))?;
        }
        let mut with_snapshots = Vec::new();
        for node in all {
            if *saved.split_off_first()? != 0 {
                let slot = self.recurrence.as_mut()?.slot_for(&node.link);
                for snapshots in self.state.decoder.iter().flat_map(|state| &state.snapshots) {
                    snapshots.borrow_mut().restore(slot, &mut saved)?;
                }
                with_snapshots.push(node);
            }
        }

        for node in with_snapshots {
            node.link.has_snapshot.set(true);
        }
        for node in missing {
            node.link.set_settled(true);
            node.link.mark_cached();
        }
        if span.start == 0 {
            root.mark_encoded();
        }
        Some(())
    }
}
