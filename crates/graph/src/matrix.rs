//! A weight matrix in a mapped file, with the kernel that multiplies it.

use std::sync::Arc;

use ggml::{Codec, Device};
use gguf::{Tensor, TensorType};
use half::f16;
use half::slice::HalfFloatSliceExt;
use kernels::{Format, RowDot};

use crate::Error;

/// Small F32 weights. A GPU keeps its copy under their address, hence the `Arc`.
pub(crate) type Floats = Arc<[f32]>;

/// A matrix that an adapter may change.
#[derive(Clone)]
pub(crate) struct Target {
    pub id: usize,
    pub weight: Matrix,
}

#[derive(Clone)]
pub(crate) struct Matrix {
    /// A device keeps its copy under this address, hence the `Arc`.
    pub tensor: Arc<Tensor>,
    codec: Codec,
    /// An F16 copy that the kernels read in place of the tensor.
    halves: Option<Arc<[f16]>>,
}

impl Matrix {
    /// Checks that `tensor` has `shape`, trailing ones aside, and a type that can be computed with.
    pub fn new(tensor: &Tensor, shape: [usize; 2]) -> Result<Self, Error> {
        let name = || tensor.name.clone();
        if !(0..4).all(|axis| tensor.shape.get(axis).unwrap_or(&1) == shape.get(axis).unwrap_or(&1)) {
            return Err(Error::Shape { name: name(), found: tensor.shape.clone(), expected: shape.into() });
        }
        let codec = Codec::of(tensor.kind).ok_or_else(|| Error::TensorType { name: name(), kind: tensor.kind })?;
        Ok(Self { tensor: tensor.clone().into(), codec, halves: None })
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
        self.codec.decode(&self.tensor.data()[row * bytes..][..bytes], out);
    }

    pub fn to_floats(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.width() * self.rows()];
        self.codec.decode(self.tensor.data(), &mut values);
        values
    }

    pub fn for_kernels(&self) -> kernels::Matrix<'_> {
        let format = match self.tensor.kind {
            TensorType::F32 => Some(Format::F32),
            TensorType::F16 => Some(Format::F16),
            TensorType::BF16 => Some(Format::BF16),
            TensorType::Q8_0 => Some(Format::Q8_0),
            TensorType::Q4_0 => Some(Format::Q4_0),
            TensorType::Q4_1 => Some(Format::Q4_1),
            TensorType::Q5_0 => Some(Format::Q5_0),
            TensorType::Q5_1 => Some(Format::Q5_1),
            TensorType::Q4_K => Some(Format::Q4_K),
            TensorType::Q5_K => Some(Format::Q5_K),
            TensorType::Q6_K => Some(Format::Q6_K),
            _ => None,
        };
        let (format, data) = match &self.halves {
            Some(halves) => (Some(Format::F16), bytemuck::cast_slice(halves)),
            None => (format, self.tensor.data()),
        };
        kernels::Matrix { format, fallback: self, data, width: self.width(), rows: self.rows() }
    }
}

impl RowDot for Matrix {
    fn prepared_bytes(&self, width: usize) -> usize {
        self.codec.prepared_bytes(width)
    }

    fn prepare(&self, input: &[f32], prepared: &mut [u8]) {
        self.codec.prepare(input, prepared);
    }

    fn dot(&self, width: usize, row: &[u8], prepared: &[u8]) -> f32 {
        self.codec.dot(width, row, prepared)
    }
}

#[cfg(test)]
mod tests;
