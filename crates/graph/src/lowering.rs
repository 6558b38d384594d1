//! From nodes to the flat arrays that a graph reads.

use std::rc::Rc;

use kernels::View;

use crate::Node;
use crate::batch::TokenRow;
use crate::node::Root;
use crate::pass::{EarlyRead, Lowered, OwnTokens, Sight};

/// Rows of a decoder whose layers have these `windows`. Each row sees itself and its ancestors.
pub(crate) fn decoder_rows<'a>(rows: &[TokenRow<'a>], windows: &[Option<usize>]) -> Lowered<'a> {
    let mut lowered = lower(&rows.iter().collect::<Vec<_>>(), windows);
    if lowered.outputs.len() < rows.len() {
        let read: Vec<_> = rows.iter().filter(|row| !row.reads.is_empty()).collect();
        lowered.of_outputs = Some(lower(&read, windows).into());
    }
    lowered
}

fn lower<'a>(rows: &[&TokenRow<'a>], windows: &[Option<usize>]) -> Lowered<'a> {
    let mut lowered = Lowered::default();
    for (index, row) in rows.iter().enumerate() {
        lowered.tokens.push(row.node.link.token);
        lowered.positions.push(row.node.depth() - 1);
        lowered.are_long.push(row.node.link.is_long);
        lowered.adapters.push(&row.node.link.root.adapters);
        if !row.reads.is_empty() {
            lowered.outputs.push(index);
        }
        for (_, layers) in &row.reads {
            lowered.early_outputs.extend(layers.iter().map(|&layer| EarlyRead { layer, row: index }));
        }
    }
    lowered.early_outputs.sort_unstable();
    lowered.early_outputs.dedup();
    lowered.own = windows.iter().map(|&window| own_tokens(rows, window)).collect();
    lowered.source = source_sight(rows);
    lowered
}

fn own_tokens(rows: &[&TokenRow], window: Option<usize>) -> OwnTokens {
    let slot_of = |node: &Node| match window {
        Some(_) => node.link.window_slot.get().expect("a token in sight is cached or has just been admitted"),
        None => node.link.slot,
    };
    let mut sight = Sight::default();
    let mut previous = None;
    for &&TokenRow { node, .. } in rows {
        let length = node.depth().min(window.unwrap_or(usize::MAX));
        // A chain shares one list of slots.
        if previous.is_some_and(|previous| node.is_child_of(previous)) {
            sight.slots.push(slot_of(node));
        } else {
            let start = sight.slots.len();
            sight.slots.extend(node.history().take(length).map(slot_of));
            sight.slots[start..].reverse();
        }
        sight.views.push(View { start: sight.slots.len() - length, length, position: length - 1 });
        previous = Some(node);
    }
    OwnTokens { window, slots: rows.iter().map(|row| slot_of(row.node)).collect(), sight }
}

fn source_sight(rows: &[&TokenRow]) -> Sight {
    let mut sight = Sight::default();
    let mut previous = None;
    for root in rows.iter().map(|row| &row.node.link.root) {
        if !previous.is_some_and(|previous| Rc::ptr_eq(previous, root)) {
            sight.slots.extend(&root.source_slots);
        }
        let length = root.source_slots.len();
        sight.views.push(View { start: sight.slots.len() - length, length, position: 0 });
        previous = Some(root);
    }
    sight
}

/// Rows of an encoder, packed without padding. Each sees its whole source.
///
/// Their own keys are needed for one layer only, and take slots from 0 up. `source` lists where the decoder will look
/// for the result.
pub(crate) fn encoder_rows<'a>(roots: &[&'a Root]) -> Lowered<'a> {
    let mut lowered = Lowered::default();
    let mut own = OwnTokens::default();
    for root in roots {
        let start = lowered.tokens.len();
        for (position, &token) in root.source.iter().enumerate() {
            lowered.tokens.push(token);
            lowered.positions.push(position);
            lowered.adapters.push(&root.adapters);
            own.sight.views.push(View { start, length: root.source.len(), position });
        }
        lowered.source.slots.extend(&root.source_slots);
    }
    own.slots = (0..lowered.tokens.len() as u32).collect();
    own.sight.slots = own.slots.clone();
    lowered.own = vec![own];
    lowered.are_long = vec![false; lowered.tokens.len()];
    lowered.outputs = (0..lowered.tokens.len()).collect();
    lowered
}

#[cfg(test)]
mod tests;
