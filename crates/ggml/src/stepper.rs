//! Computes a graph of custom operations a part at a time.

use crate::graph::Step;
use crate::{Graph, Tensor};

/// A graph that can be stopped before any operation. It holds only the values that later ones read.
pub struct Stepper<'a> {
    graph: Graph<'a>,
    values: Vec<Vec<f32>>,
    /// For each tensor, the last step that reads it.
    last_readers: Vec<Option<usize>>,
}

fn custom(step: &Step) -> ([usize; 2], &[Tensor]) {
    let Step::Custom(shape, sources) = step else { panic!("a stepper takes only custom operations") };
    (*shape, sources)
}

impl<'a> Stepper<'a> {
    /// Nothing is computed yet.
    pub fn new(graph: Graph<'a>) -> Self {
        let mut last_readers = vec![None; graph.steps.len()];
        for (index, step) in graph.steps.iter().enumerate() {
            for source in custom(step).1 {
                last_readers[source.0] = Some(index);
            }
        }
        Self { graph, values: Vec::new(), last_readers }
    }

    /// Computes all that comes before `tensor`.
    pub fn run_before(&mut self, tensor: Tensor) {
        for index in self.values.len()..tensor.0 {
            let ([width, rows], sources) = custom(&self.graph.steps[index]);
            let mut out = vec![0.0; width * rows];
            let inputs: Vec<_> = sources.iter().map(|source| &self.values[source.0][..]).collect();
            (self.graph.customs[index].body)(&inputs, &mut out);
            for source in sources.iter().filter(|source| self.last_readers[source.0] == Some(index)) {
                self.values[source.0] = Vec::new();
            }
            self.values.push(out);
        }
    }

    /// The values of a tensor that has been computed, and that a later operation reads.
    pub fn values(&self, tensor: Tensor) -> &[f32] {
        &self.values[tensor.0]
    }

    /// Computes `tensor`, and takes its values.
    pub fn take(&mut self, tensor: Tensor) -> Vec<f32> {
        self.run_before(Tensor(tensor.0 + 1));
        std::mem::take(&mut self.values[tensor.0])
    }
}
