use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::node::Storage;

fn start(storage: &Rc<Storage>) -> Node {
    Node::start(storage.clone(), Adapters::default(), &[7, 8])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Grows, prunes and runs a forest at random, with a cache that remembers the token written to each slot.
    #[test]
    fn every_row_sees_exactly_its_history(
        steps in prop::collection::vec((0..6, any::<Index>()), 1..120),
        rows_per_graph in 1..9usize,
        window in prop::option::of(1..6usize),
    ) {
        let storage = Rc::default();
        let mut live = vec![(start(&storage), vec![]), (start(&storage), vec![])];
        let (mut cache, mut histories, mut batch) = (FxHashMap::default(), FxHashMap::default(), Batch::default());
        for (token, (action, pick)) in (0..).zip(steps) {
            let pick = pick.index(live.len());
            let (node, history) = live[pick].clone();
            match action {
                0..3 => {
                    histories.insert(token, [history, vec![token]].concat());
                    live.push((node.child(token), histories[&token].clone()));
                }
                3 if pick >= 2 => drop(live.swap_remove(pick)),
                4 if pick >= 2 => _ = batch.read(&node),
                _ => {
                    for rows in std::mem::take(&mut batch).rows().chunks(rows_per_graph) {
                        let lowered = Lowered::causal(rows, window);
                        cache.extend(lowered.slots.iter().copied().zip(lowered.tokens.iter().copied()));
                        for (row, view) in lowered.own.views.iter().enumerate() {
                            let seen: Vec<_> = lowered.own.slots[view.start..][..view.length].iter().map(|slot| cache[slot]).collect();
                            let history = &histories[&lowered.tokens[row]];
                            prop_assert_eq!(&seen, &history[history.len().saturating_sub(window.unwrap_or(999))..]);
                            prop_assert_eq!(lowered.positions[row], history.len() - 1);
                            let memory = lowered.memory.views[row];
                            prop_assert_eq!(&lowered.memory.slots[memory.start..][..memory.length], &rows[row].node.0.root.memory);
                            rows[row].node.0.mark_cached();
                        }
                    }
                }
            }
        }
        drop((live, batch));
        prop_assert_eq!((storage.tokens.in_use(), storage.memory.in_use()), (0, 0));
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
    let lowered = Lowered::causal(&rows, None);
    assert_eq!((lowered.tokens, lowered.outputs), (vec![1, 2, 3, 4, 5], vec![2, 3, 4]));
}

#[test]
fn a_long_chain_is_freed_without_recursion() {
    let storage = Rc::default();
    drop(start(&storage).extend(&vec![0; 1_000_000]));
    assert_eq!(storage.tokens.in_use(), 0);
}
