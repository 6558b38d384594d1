//! From nodes to the flat arrays that a graph reads.

use std::ops::Range;
use std::rc::Rc;

use kernels::{Run, View};

use crate::batch::TokenRow;
use crate::network::Network;
use crate::node::Root;
use crate::pass::{EarlyRead, Lowered, OwnTokens, Sight};
use crate::{Adapters, Node, Token};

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

/// Rows of an encoder. `source` lists where the decoder will look for the result.
pub(crate) fn encoder_rows<'a>(roots: &[&'a Root]) -> Lowered<'a> {
    let mut lowered = packed_rows(roots.iter().map(|root| (&root.source[..], &root.adapters)), &[None], false);
    lowered.source.slots = roots.iter().flat_map(|root| &root.source_slots).copied().collect();
    lowered
}

/// Whole texts, packed without padding, for layers with these `windows`. A row sees the earlier tokens of its text, and
/// unless `is_causal` the later ones too.
///
/// Their keys are needed for one layer only, and take slots from 0 up.
pub(crate) fn packed_rows<'a, 'text>(
    texts: impl Iterator<Item = (&'text [Token], &'a Adapters)>,
    windows: &[Option<usize>],
    is_causal: bool,
) -> Lowered<'a> {
    let mut lowered = Lowered::default();
    for (tokens, adapters) in texts {
        let start = lowered.tokens.len();
        lowered.tokens.extend(tokens);
        lowered.positions.extend(0..tokens.len());
        lowered.adapters.resize(start + tokens.len(), adapters);
        lowered.runs.push(Run { from: None, rows: start..start + tokens.len(), to: None });
    }
    let slots: Vec<_> = (0..lowered.tokens.len() as u32).collect();
    for &window in windows {
        let reach = window.map_or(slots.len(), |window| window - 1);
        let view = |text: &Range<usize>, row: usize| {
            let start = row.saturating_sub(reach).max(text.start);
            let end = if is_causal { row + 1 } else { text.end.min(row + reach + 1) };
            View { start, length: end - start, position: row - start }
        };
        let views = lowered.runs.iter().flat_map(|run| run.rows.clone().map(|row| view(&run.rows, row))).collect();
        lowered.own.push(OwnTokens { window, slots: slots.clone(), sight: Sight { slots: slots.clone(), views } });
    }
    lowered.types = vec![0; slots.len()];
    lowered.are_long = vec![false; slots.len()];
    lowered.outputs = (0..slots.len()).collect();
    lowered
}

/// The rows of the encoder, if `network` has one, and of the decoder. Each text is a source and the decoder's tokens.
pub(crate) fn whole_texts<'a>(network: &Network, texts: &[([&[Token]; 2], &'a Adapters)]) -> [Lowered<'a>; 2] {
    let side = |side: usize| texts.iter().map(move |(tokens, adapters)| (tokens[side], *adapters));
    let sources = packed_rows(side(0), &[None], false);
    let mut rows = packed_rows(side(1), &network.stack.windows(), network.stack.is_causal);
    rows.source.slots = sources.own[0].slots.clone();
    for (source, text) in sources.runs.iter().zip(&rows.runs) {
        let view = View { start: source.rows.start, length: source.rows.len(), position: 0 };
        rows.source.views.resize(text.rows.end, view);
        rows.are_long[text.rows.clone()].fill(network.short_context.is_some_and(|most| text.rows.len() > most));
    }
    [sources, rows]
}

#[cfg(test)]
mod tests;
