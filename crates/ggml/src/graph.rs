//! The description of a graph. It calls nothing in ggml, so it is cheap to make and to compare with the last one.

use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;

use gguf::TensorType;

use crate::ops::Op;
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

/// ggml's own operations.
impl Graph<'_> {
    /// `a + b`, with `b` repeated to fit.
    pub fn add(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.push(Step::Op(Op::Add(a, b)))
    }

    /// `a * b`, likewise.
    pub fn mul(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.push(Step::Op(Op::Mul(a, b)))
    }

    /// Each row of `weights` times each of `input`. Unless `sum_in_f32`, a device may sum in F16.
    pub fn mul_mat(&mut self, weights: Tensor, input: Tensor, sum_in_f32: bool) -> Tensor {
        self.push(Step::Op(Op::MulMat { weights, input, sum_in_f32 }))
    }

    /// Sums in F32. Ask [`Device::has_flash_attention`](crate::Device::has_flash_attention) first.
    pub fn flash_attention(&mut self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: f32) -> Tensor {
        self.push(Step::Op(Op::FlashAttention { inputs: [q, k, v, mask], scale }))
    }

    /// `max(a, 0)`.
    pub fn relu(&mut self, a: Tensor) -> Tensor {
        self.push(Step::Op(Op::Relu(a)))
    }

    /// `a * sigmoid(a)`.
    pub fn silu(&mut self, a: Tensor) -> Tensor {
        self.push(Step::Op(Op::Silu(a)))
    }

    /// The logistic function.
    pub fn sigmoid(&mut self, a: Tensor) -> Tensor {
        self.push(Step::Op(Op::Sigmoid(a)))
    }

    /// `silu(gate) * up`.
    pub fn swiglu(&mut self, gate: Tensor, up: Tensor) -> Tensor {
        self.push(Step::Op(Op::SwiGlu(gate, up)))
    }

    /// `gelu(gate) * up`.
    pub fn geglu(&mut self, gate: Tensor, up: Tensor) -> Tensor {
        self.push(Step::Op(Op::GeGlu(gate, up)))
    }

    /// `a * scale + bias`.
    pub fn scale_bias(&mut self, a: Tensor, scale: f32, bias: f32) -> Tensor {
        self.push(Step::Op(Op::ScaleBias(a, scale, bias)))
    }

    /// Each row over its root mean square.
    pub fn rms_norm(&mut self, a: Tensor, epsilon: f32) -> Tensor {
        self.push(Step::Op(Op::RmsNorm(a, epsilon)))
    }

    /// The softmax of each row of `scores * scale + mask`.
    pub fn soft_max(&mut self, scores: Tensor, mask: Tensor, scale: f32) -> Tensor {
        self.push(Step::Op(Op::SoftMax { scores, mask, scale }))
    }

    /// Picks rows. The indices must be an input, and running the graph panics if one is not a row.
    pub fn get_rows(&mut self, table: Tensor, indices: Tensor) -> Tensor {
        self.push(Step::Op(Op::GetRows { table, indices }))
    }

    /// Writes rows, with the same rule for the indices.
    pub fn set_rows(&mut self, table: Tensor, rows: Tensor, indices: Tensor) -> Tensor {
        self.push(Step::Op(Op::SetRows { table, rows, indices }))
    }

    /// The rows of `a`, and then those of `b`.
    pub fn concat_rows(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.push(Step::Op(Op::ConcatRows(a, b)))
    }

    /// A contiguous copy.
    pub fn cont(&mut self, a: Tensor) -> Tensor {
        self.push(Step::Op(Op::Cont(a)))
    }

    /// A view with the first two axes swapped.
    pub fn transpose(&mut self, a: Tensor) -> Tensor {
        self.push(Step::Op(Op::Transpose(a)))
    }

    /// Part of a contiguous tensor. The strides, of the three outer axes, and the offset count values.
    pub fn view(&mut self, source: Tensor, shape: [usize; 4], strides: [usize; 3], offset: usize) -> Tensor {
        self.push(Step::Op(Op::View { source, shape, strides, offset }))
    }

    /// Turns the first `size` values of each head. `inputs` are the heads, their positions, and each pair's divisor.
    pub fn rope(&mut self, inputs: [Tensor; 3], size: usize, halves: bool, base: f32, magnitude: f32) -> Tensor {
        self.push(Step::Op(Op::Rope { inputs, size, halves, base, magnitude }))
    }

    /// `rows` rows of `width` values, the first at `offset` and each `stride` values after the last.
    pub fn matrix_view(&mut self, a: Tensor, [width, rows]: [usize; 2], stride: usize, offset: usize) -> Tensor {
        self.view(a, [width, rows, 1, 1], [stride, stride * rows, stride * rows], offset)
    }
}
