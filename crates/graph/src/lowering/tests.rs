use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use rustc_hash::FxHashMap;

use super::*;
use crate::storage::Storage;
use crate::window::Window;
use crate::{Adapters, Batch};

fn start(storage: &Rc<Storage>) -> Node {
    Node::start(storage.clone(), None, Adapters::default(), &[7, 8])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Grows, prunes and runs a forest at random, with a cache that remembers the token written to each slot.
    #[test]
    fn every_row_sees_exactly_its_history(
        steps in prop::collection::vec((0..8, any::<Index>()), 1..200),
        rows_per_graph in 1..9usize,
        window in prop::option::of(1..6usize),
    ) {
        let storage = Rc::new(Storage { window, ..Storage::default() });
        let mut sweeper = window.map(Window::new);
        let mut live = vec![(start(&storage), vec![]), (start(&storage), vec![])];
        // A cache for the layers without a window, and one for those with it.
        let mut caches = [FxHashMap::default(), FxHashMap::default()];
        let mut histories = FxHashMap::default();
        let mut batch = Batch::default();
        for (action, pick) in steps {
            let pick = pick.index(live.len());
            let (mut node, mut history) = live[pick].clone();
            match action {
                0..3 => {
                    for _ in 0..[1, 1, 20][action as usize] {
                        let token = histories.len() as u32;
                        node = node.child(token);
                        history.push(token);
                        histories.insert(token, history.clone());
                    }
                    live.push((node, history));
                }
                3 if pick >= 2 => drop(live.swap_remove(pick)),
                4 if pick >= 2 => _ = batch.read(&node),
                5 if pick >= 2 => _ = batch.prefill(&node, 7),
                6 if pick >= 2 => {
                    history.truncate(history.len().div_ceil(2));
                    live[pick] = (node.truncated(history.len()), history);
                }
                _ => {
                    let batch = std::mem::take(&mut batch);
                    let rows = batch.rows();
                    for row in &rows {
                        row.node.link.set_settled(false);
                    }
                    for rows in rows.chunks(rows_per_graph) {
                        if let Some(sweeper) = &mut sweeper {
                            sweeper.admit(rows);
                        }
                        let lowered = decoder_rows(rows, &[None, window]);
                        for (own, cache) in lowered.own.iter().zip(&mut caches) {
                            cache.extend(own.slots.iter().copied().zip(lowered.tokens.iter().copied()));
                            for (view, token) in own.sight.views.iter().zip(&lowered.tokens) {
                                let slots = &own.sight.slots[view.start..][..view.length];
                                let seen: Vec<_> = slots.iter().map(|slot| cache[slot]).collect();
                                let history = &histories[token];
                                let first = history.len().saturating_sub(own.window.unwrap_or(usize::MAX));
                                prop_assert_eq!(&seen, &history[first..]);
                            }
                        }
                        for (index, TokenRow { node, .. }) in rows.iter().enumerate() {
                            prop_assert_eq!(lowered.positions[index], histories[&node.link.token].len() - 1);
                            let view = lowered.source.views[index];
                            let seen = &lowered.source.slots[view.start..][..view.length];
                            prop_assert_eq!(seen, &node.link.root.source_slots);
                            node.link.set_settled(true);
                            node.link.mark_cached();
                        }
                    }
                }
            }
        }
        drop((live, batch));
        prop_assert_eq!([&storage.tokens, &storage.windowed_tokens, &storage.sources].map(|slots| slots.in_use()), [0; 3]);
    }
}

#[test]
fn a_shared_prefix_is_one_set_of_rows() {
    let prefix = start(&Rc::default()).extend(&[1, 2, 3]);
    let mut batch = Batch::default();
    for node in [prefix.child(4), prefix.child(5), prefix] {
        batch.read(&node);
    }
    let rows = batch.rows();
    let lowered = decoder_rows(&rows, &[None]);
    assert_eq!((lowered.tokens, lowered.outputs), (vec![1, 2, 3, 4, 5], vec![2, 3, 4]));
}

#[test]
fn a_long_chain_is_freed_without_recursion() {
    let storage = Rc::default();
    drop(start(&storage).extend(&vec![0; 1_000_000]));
    assert_eq!(storage.tokens.in_use(), 0);
}
