//! The description of a graph. It calls nothing in ggml, so it is cheap to make and to compare with the last one.

use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;

use gguf::TensorType;

use crate::ops::{Op, with_each_op};
use crate::{Resident, Tensor};

/// How one tensor comes about. Graphs with equal steps differ only in their inputs' data and their closures.
#[derive(PartialEq)]
pub(crate) enum Step {
    Input(TensorType, Vec<usize>),
    Resident(u64),
    Custom([usize; 2], Vec<Tensor>),
    Op(Op),
}

type Body<'a> = dyn Fn(&[&[f32]], &mut [f32]) + 'a;

pub(crate) struct Custom<'a> {
    pub body: Box<Body<'a>>,
    /// No panic may unwind through ggml, so it waits here until the graph is done.
    pub panic: Cell<Option<Box<dyn Any + Send>>>,
}

/// An operation sees the side effects of those added before it: custom ones run in order, and a back end keeps the order
/// of those that touch the same tensor.
#[derive(Default)]
pub struct Graph<'a> {
    pub(crate) steps: Vec<Step>,
    // Each of these follows the order of its kind of step.
    pub(crate) inputs: Vec<Vec<u8>>,
    pub(crate) residents: Vec<Rc<Resident>>,
    pub(crate) customs: Vec<Custom<'a>>,
}

impl<'a> Graph<'a> {
    pub(crate) fn push(&mut self, step: Step) -> Tensor {
        self.steps.push(step);
        Tensor(self.steps.len() - 1)
    }

    /// A tensor that is filled with `data` when the graph runs.
    pub fn input<T: bytemuck::Pod>(&mut self, kind: TensorType, shape: &[usize], data: &[T]) -> Tensor {
        self.inputs.push(bytemuck::cast_slice(data).to_vec());
        self.push(Step::Input(kind, shape.into()))
    }

    /// A tensor that already lives on the device.
    pub fn resident(&mut self, resident: &Rc<Resident>) -> Tensor {
        self.residents.push(resident.clone());
        self.push(Step::Resident(resident.id))
    }

    /// An F32 matrix that `body` fills from the contents of `sources`, which must be contiguous F32.
    /// It runs on the thread that runs the graph.
    pub fn custom(
        &mut self,
        shape: [usize; 2],
        sources: Vec<Tensor>,
        body: impl Fn(&[&[f32]], &mut [f32]) + 'a,
    ) -> Tensor {
        self.customs.push(Custom { body: Box::new(body), panic: Cell::new(None) });
        self.push(Step::Custom(shape, sources))
    }
}

/// Gives [`Graph`] a method for each of ggml's operations.
macro_rules! define_methods {
    ($($(#[$doc:meta])* $name:ident($($tensor:ident),*; $($value:ident: $kind:ty),*) => $call:path[$($extra:expr),*];)*) => {
        impl Graph<'_> {$(
            #[doc = concat!("ggml's `", stringify!($name), "`.")]
            $(#[$doc])*
            #[allow(clippy::too_many_arguments)]
            pub fn $name(&mut self, $($tensor: Tensor,)* $($value: $kind),*) -> Tensor {
                self.push(Step::Op(Op::$name { $($tensor,)* $($value),* }))
            }
        )*}
    };
}

with_each_op!(define_methods);

impl Graph<'_> {
    /// `rows` rows of `width` values, the first at `offset` and each `stride` values after the last.
    pub fn matrix_view(&mut self, a: Tensor, [width, rows]: [usize; 2], stride: usize, offset: usize) -> Tensor {
        self.view(a, [width, rows, 1, 1], [stride, stride * rows, stride * rows], offset)
    }
}
