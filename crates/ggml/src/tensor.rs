//! The handle to a tensor of a graph.

/// A tensor of the [`Graph`](crate::Graph) that made it. The default stands in for one that could not be had, in a graph that
/// will not run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tensor(pub(crate) usize);
