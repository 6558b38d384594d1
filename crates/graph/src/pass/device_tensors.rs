//! What the GPU's lowerings share: weights and inputs as tensors of a graph, and views of values.

use std::rc::Rc;

use ggml::{Graph, Resident, Tensor};
use gguf::TensorType;

use super::builder::Pass;
use super::device_state::{DevicePass, DeviceState, RowMask};
use super::value::Value;
use crate::matrix::{Floats, Matrix};

impl<'a> Pass<'a> {
    fn device_pass(&mut self) -> &mut DevicePass<'a> {
        self.device.as_mut().expect("only layers on a device ask for it")
    }

    pub fn device_state(&mut self) -> &mut DeviceState {
        self.device_pass().state
    }

    /// One matrix with the rows of all `parts`, which have one type and width.
    pub fn matrix_on_device(&mut self, parts: &[&Matrix]) -> Tensor {
        let pool = self.pool;
        let first = parts[0];
        let originals: Vec<_> = parts.iter().map(|part| &part.tensor).collect();
        self.resident(|state| {
            state.copy_of(&originals, |arena| {
                let rows = parts.iter().map(|part| part.rows()).sum();
                let resident = arena.matrix(first.tensor.kind, [first.width(), rows])?;
                let mut offset = 0;
                // The driver would fault the pages in one at a time.
                kernels::touch(pool, parts.iter().map(|part| part.tensor.data()));
                for data in parts.iter().map(|part| part.tensor.data()) {
                    resident.write(offset, data);
                    offset += data.len();
                }
                Ok(resident)
            })
        })
    }

    pub fn floats_on_device(&mut self, floats: &Floats) -> Tensor {
        self.resident(|state| {
            state.copy_of(&[floats], |arena| {
                let resident = arena.matrix(TensorType::F32, [floats.len(), 1])?;
                resident.write(0, bytemuck::cast_slice(floats));
                Ok(resident)
            })
        })
    }

    /// What `find` gives, as a tensor of this graph. After a failure nothing more is tried.
    pub fn resident(&mut self, find: impl FnOnce(&mut DeviceState) -> Result<Rc<Resident>, ggml::Error>) -> Tensor {
        let device = self.device_pass();
        if device.failure.is_some() {
            return Tensor::default();
        }
        match find(device.state) {
            Ok(resident) => self.graph.resident(&resident),
            Err(error) => {
                device.failure = Some(error);
                Tensor::default()
            }
        }
    }

    /// An input that every layer derives from the same `source` and `variant`, made and sent only once.
    pub fn shared_input<S, T: bytemuck::Pod>(
        &mut self,
        source: &'a [S],
        variant: Option<&'a [f32]>,
        kind: TensorType,
        shape: &[usize],
        make: impl FnOnce() -> Vec<T>,
    ) -> Tensor {
        let key = (source.as_ptr().addr(), variant.map_or(0, |variant| variant.as_ptr().addr()), kind);
        if let Some(&known) = self.device_pass().inputs.get(&key) {
            return known;
        }
        let tensor = self.graph.input(kind, shape, &make());
        self.device_pass().inputs.insert(key, tensor);
        tensor
    }

    /// A device computes an adapter's change for every row, and keeps it for its own `rows` of the `count`.
    pub fn zero_other_rows(&mut self, change: Tensor, count: usize, rows: &[usize]) -> Tensor {
        if rows.len() == count {
            return change;
        }
        let factors = self.row_mask(count, rows);
        self.graph.mul(change, factors)
    }

    fn row_mask(&mut self, count: usize, rows: &[usize]) -> Tensor {
        if let Some(known) = self.device_pass().row_masks.iter().find(|mask| mask.count == count && mask.rows == rows) {
            return known.factors;
        }
        let mut values = vec![0.0f32; count];
        for &row in rows {
            values[row] = 1.0;
        }
        let factors = self.graph.input(TensorType::F32, &[1, count], &values);
        self.device_pass().row_masks.push(RowMask { count, rows: rows.into(), factors });
        factors
    }

    /// The values of `x` as a ggml matrix.
    pub fn matrix_of(&mut self, x: &Value) -> Tensor {
        if x.stride == x.width() {
            return x.tensor;
        }
        self.graph.matrix_view(x.tensor, [x.width(), x.rows()], x.stride, x.columns.start)
    }

    /// Applies `op` to a view of `x` with one axis for the heads of `size` values and one for the rows.
    pub fn by_head(&mut self, x: &Value<'a>, size: usize, op: impl FnOnce(&mut Graph, Tensor) -> Tensor) -> Value<'a> {
        let shape = [size, x.width() / size, x.rows(), 1];
        let strides = [size, x.stride, x.stride * x.rows()];
        let heads = self.graph.view(x.tensor, shape, strides, x.columns.start);
        let result = op(&mut self.graph, heads);
        x.with(self.graph.matrix_view(result, [x.width(), x.rows()], x.width(), 0), x.width())
    }
}
