use std::rc::Rc;

use super::*;
use crate::Arena;

fn cpu() -> Device {
    Device::all().pop().unwrap()
}

#[test]
fn a_repeated_graph_runs_with_its_own_inputs_and_closures() {
    let mut executor = Executor::new(None).unwrap();
    for (input, factor) in [(1.0f32, 2.0), (3.0, 5.0), (7.0, 11.0)] {
        let mut graph = Graph::default();
        let x = graph.input(TensorType::F32, &[1], &[input]);
        let y = graph.custom([1, 1], vec![x], |sources, out| out[0] = factor * sources[0][0]);
        assert_eq!(executor.compute(0, graph, Some(y), Vec::new()).unwrap(), [input * factor]);
    }
}

#[test]
fn a_graph_of_the_same_size_does_not_inherit_a_layout() {
    let mut executor = Executor::new(None).unwrap();
    // A chain of 1 to 6, whose last step also reads one of the earlier ones.
    for read_late in (0..6).rev() {
        let mut graph = Graph::default();
        let mut chain = vec![graph.custom([1, 1], vec![], |_, out| out[0] = 1.0)];
        for link in 0..5 {
            chain.push(graph.custom([1, 1], vec![chain[link]], |sources, out| out[0] = sources[0][0] + 1.0));
        }
        let last = graph.custom([1, 1], vec![chain[read_late], chain[5]], |sources, out| out[0] = sources[0][0]);
        assert_eq!(executor.compute(0, graph, Some(last), Vec::new()).unwrap(), [read_late as f32 + 1.0]);
    }
}

#[test]
fn a_new_resident_is_not_mistaken_for_a_freed_one() {
    let mut executor = Executor::new(None).unwrap();
    let mut arena = Arena::new(cpu());
    for value in [1.0f32, 2.0, 3.0] {
        let [small, large] = [1, 2].map(|rows| Rc::new(arena.matrix(TensorType::F32, [1, rows]).unwrap()));
        small.write(0, &value.to_ne_bytes());
        large.copy_from(&small);
        let mut graph = Graph::default();
        let x = graph.resident(&large);
        let y = graph.relu(x);
        assert_eq!(executor.compute(0, graph, Some(y), Vec::new()).unwrap(), [value, 0.0]);
    }
}

#[test]
fn too_large_a_tensor_is_an_error() {
    let failure = Arena::new(cpu()).matrix(TensorType::F32, [1 << 24, 1 << 24]).err().unwrap();
    assert!(failure.to_string().contains("CPU is out of memory"), "{failure}");
}

fn pick_row(executor: &mut Executor, row: i32) -> Vec<f32> {
    let mut graph = Graph::default();
    let table = graph.input(TensorType::F32, &[1, 2], &[5.0f32, 6.0]);
    let indices = graph.input(TensorType::I32, &[1], &[row]);
    let picked = graph.get_rows(table, indices);
    executor.compute(0, graph, Some(picked), Vec::new()).unwrap()
}

#[test]
#[should_panic(expected = "not one of the 2 rows")]
fn indices_are_checked_on_every_run_of_a_plan() {
    let mut executor = Executor::new(None).unwrap();
    assert_eq!(pick_row(&mut executor, 1), [6.0]);
    pick_row(&mut executor, 2);
}

#[test]
#[should_panic(expected = "not one of the 2 rows")]
fn a_row_is_never_written_outside_its_table() {
    let mut graph = Graph::default();
    let table = graph.resident(&Rc::new(Arena::new(cpu()).matrix(TensorType::F32, [1, 2]).unwrap()));
    let row = graph.input(TensorType::F32, &[1], &[1.0f32]);
    let indices = graph.input(TensorType::I64, &[1], &[-1i64]);
    graph.set_rows(table, row, indices);
    Executor::new(None).unwrap().compute(0, graph, None, Vec::new()).unwrap();
}

#[test]
fn a_custom_operation_never_sees_what_the_heap_held() {
    let mut executor = Executor::new(None).unwrap();
    for width in [100, 1000, 5000] {
        drop(std::hint::black_box(vec![7.0f32; 2 * width]));
        let mut graph = Graph::default();
        let untouched = graph.custom([width, 1], vec![], |_, _| {});
        assert_eq!(executor.compute(0, graph, Some(untouched), Vec::new()).unwrap(), vec![0.0; width]);
    }
}

#[test]
fn shapes_that_ggml_would_read_beyond_are_refused() {
    let is_refused = |values: usize, masked_keys: usize, masked_queries: usize| {
        let mut graph = Graph::default();
        let q = graph.input(TensorType::F32, &[4, 2], &[0f32; 8]);
        let [k, v, mask] = [[4, 3], [4, values], [masked_keys, masked_queries]]
            .map(|shape| graph.input(TensorType::F16, &shape, &vec![0u16; shape[0] * shape[1]]));
        let mixed = graph.flash_attention(q, k, v, mask, 1.0);
        let compute = || Executor::new(None).unwrap().compute(0, graph, Some(mixed), Vec::new());
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(compute)).is_err()
    };
    assert_eq!(
        [(3, 3, 2), (2, 3, 2), (3, 2, 2), (3, 3, 1)].map(|(a, b, c)| is_refused(a, b, c)),
        [false, true, true, true]
    );
}
