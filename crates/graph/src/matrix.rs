//! A weight matrix in a mapped file, with the kernel that multiplies it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ggml::{Codec, Device};
use gguf::{Tensor, TensorType};
use half::f16;
use half::slice::HalfFloatSliceExt;
use kernels::{Repacking, Weights};

use crate::Error;

/// Each matrix waits for another number of uses in this range before it is repacked, so that the first ones pay for
/// the later ones, and no length of run loses more than a few percent. The more a pass gains, the sooner.
fn uses_before_repacking(kind: TensorType) -> Range<u32> {
    use TensorType::{IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, Q8_0};
    match kind {
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S => 4..28,
        Q8_0 => 128..896,
        _ => 32..224,
    }
}

/// Small F32 weights. A GPU keeps its copy under their address, hence the `Arc`.
pub(crate) type Floats = Arc<[f32]>;

/// A matrix that an adapter may change.
#[derive(Clone)]
pub(crate) struct Target {
    pub id: usize,
    pub weight: Matrix,
    pub role: Role,
    /// Whether it belongs to an encoder without a decoder, all of whose work is in passes of many tokens.
    pub reads_whole_texts: bool,
    /// One for each expert, or for the whole of a projection.
    repackings: Arc<[Repacking]>,
}

/// How a model uses a matrix.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// It multiplies by all of it.
    Projection,
    /// It looks rows up.
    Table,
    /// It multiplies by the matrices of some experts.
    Experts(ExpertRows),
}

/// Where each expert's matrix is in a tensor that stacks them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ExpertRows {
    pub experts: usize,
    /// How many of them a token uses.
    pub used: usize,
    /// The rows of one expert's matrix, and how many rows of its layer of the stack come before them.
    pub rows: usize,
    pub skipped: usize,
}

impl Target {
    pub fn new(id: usize, weight: Matrix, role: Role) -> Self {
        let repackings = match role {
            Role::Projection => [repacking_of(&weight, 0)].into(),
            Role::Table => [].into(),
            Role::Experts(layout) => (0..layout.experts)
                .map(|expert| repacking_of(&weight, expert * weight.rows() + layout.skipped))
                .collect(),
        };
        Self { id, weight, role, reads_whole_texts: false, repackings }
    }

    /// The same matrix under another number. The two share their copies.
    pub fn numbered(&self, id: usize) -> Self {
        Self { id, ..self.clone() }
    }

    /// The number of outputs, of one expert if it has any.
    pub fn outputs(&self) -> usize {
        match self.role {
            Role::Experts(layout) => layout.rows,
            Role::Projection | Role::Table => self.weight.rows(),
        }
    }

    /// The matrix of `expert`. One that has no experts counts as expert 0.
    pub fn for_kernels(&self, expert: usize) -> Weights<'_> {
        let skipped = match self.role {
            Role::Experts(layout) => layout.skipped,
            Role::Projection | Role::Table => 0,
        };
        let weights = self.weight.rows_for_kernels(expert * self.weight.rows() + skipped, self.outputs());
        let weights = if self.reads_whole_texts { weights.with_limited_sums() } else { weights };
        self.repackings.get(expert).map_or(weights, |repacking| weights.with_repacking(repacking))
    }

    /// The size of what one token is multiplied by.
    pub fn bytes_per_token(&self) -> usize {
        match self.role {
            Role::Projection => self.weight.tensor.data().len(),
            Role::Table => 0,
            Role::Experts(layout) => layout.used * self.for_kernels(0).data().len(),
        }
    }
}

/// A matrix, or a stack of them along a third axis.
#[derive(Clone)]
pub(crate) struct Matrix {
    /// A device keeps its copy under this address, hence the `Arc`.
    pub tensor: Arc<Tensor>,
    codec: Codec,
    /// An F16 copy that the kernels read in place of the tensor.
    halves: Option<Arc<[f16]>>,
    /// The same matrix, rounded otherwise. Only calibration gives one.
    substitute: Arc<OnceLock<Tensor>>,
}

/// For the matrix that begins at `first_row`, counted through the whole stack.
fn repacking_of(stack: &Matrix, first_row: usize) -> Repacking {
    let Range { start, end } = uses_before_repacking(stack.tensor.kind);
    let tensor = stack.tensor.clone();
    let hash = tensor.name.bytes().fold(first_row as u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    // Mapping a page maps its neighbours too, which brings back some rows before these.
    Repacking::after(start + hash % (end - start), move |rows| tensor.release_rows(first_row..first_row + rows.end))
}

impl Matrix {
    /// Checks that `tensor` has `shape`, trailing ones aside, and a type that can be computed with.
    pub fn new<const N: usize>(tensor: &Tensor, shape: [usize; N]) -> Result<Self, Error> {
        let name = || tensor.name.clone();
        if !(0..4).all(|axis| tensor.shape.get(axis).unwrap_or(&1) == shape.get(axis).unwrap_or(&1)) {
            return Err(Error::Shape { name: name(), found: tensor.shape.clone(), expected: shape.into() });
        }
        let codec = Codec::of(tensor.kind).ok_or_else(|| Error::TensorType { name: name(), kind: tensor.kind })?;
        Ok(Self { tensor: tensor.clone().into(), codec, halves: None, substitute: Arc::default() })
    }

    /// Halves what a product reads, if this is F32 and F16 holds its values to eleven bits.
    pub fn narrowed(mut self) -> Self {
        if self.tensor.kind == TensorType::F32 {
            let values: &[f32] = bytemuck::cast_slice(self.tensor.data());
            let largest = f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
            if (1e-3..6e4).contains(&largest) {
                let mut halves: Arc<[f16]> = std::iter::repeat_n(f16::ZERO, values.len()).collect();
                Arc::make_mut(&mut halves).convert_from_f32_slice(values);
                self.halves = Some(halves);
                self.tensor.release();
            }
        }
        self
    }

    /// Has passes read `tensor` from now on. Only the first counts.
    pub fn substitute(&self, tensor: &Tensor) {
        assert!(tensor.kind == self.tensor.kind && tensor.shape == self.tensor.shape);
        self.substitute.get_or_init(|| tensor.clone());
    }

    /// What passes read.
    pub fn current(&self) -> &Tensor {
        self.substitute.get().unwrap_or(&self.tensor)
    }

    pub fn width(&self) -> usize {
        self.tensor.shape[0]
    }

    pub fn rows(&self) -> usize {
        self.tensor.shape.get(1).copied().unwrap_or(1)
    }

    pub fn suits(&self, device: Device) -> bool {
        device.can_multiply(self.tensor.kind, [self.width(), self.rows()])
    }

    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        let bytes = self.tensor.data().len() / self.rows();
        self.codec.decode(&self.current().data()[row * bytes..][..bytes], out);
    }

    pub fn to_floats(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.tensor.shape.iter().product()];
        self.codec.decode(self.tensor.data(), &mut values);
        values
    }

    pub fn for_kernels(&self) -> Weights<'_> {
        self.layer_for_kernels(0)
    }

    /// One matrix of a stack.
    pub fn layer_for_kernels(&self, layer: usize) -> Weights<'_> {
        self.rows_for_kernels(layer * self.rows(), self.rows())
    }

    /// `rows` rows from `first` on, counted through the whole stack.
    fn rows_for_kernels(&self, first: usize, rows: usize) -> Weights<'_> {
        let (kind, data) = match &self.halves {
            Some(halves) => (TensorType::F16, bytemuck::cast_slice(halves)),
            None => (self.tensor.kind, self.current().data()),
        };
        let row_bytes = data.len() / self.tensor.shape[1..].iter().product::<usize>();
        Weights::new(kind, &data[first * row_bytes..][..rows * row_bytes], self.width())
    }
}
