//! Which layers run on a device, and the copies of their weights there.

use std::any::Any;
use std::rc::Rc;

use ggml::{Device, Resident, Tensor};
use gguf::TensorType;
use rustc_hash::FxHashMap;

use crate::loader::Floats;
use crate::matrix::Matrix;
use crate::pass::Pass;

/// Runs a model's last `layers` layers, of [`Model::layer_count`](crate::Model::layer_count), on `device`.
#[derive(Clone, Copy, Debug)]
pub struct Offload {
    pub device: Device,
    pub layers: usize,
}

/// Weights are copied when a pass first uses them, and found again by their host address.
pub(crate) struct Residents {
    pub device: Device,
    first_layer: usize,
    /// Each copy keeps its original alive, so that the address is not reused.
    copies: FxHashMap<usize, (Rc<Resident>, Box<dyn Any>)>,
}

impl Residents {
    pub fn new(offload: Offload, layer_count: usize) -> Self {
        Self {
            device: offload.device,
            first_layer: layer_count.saturating_sub(offload.layers),
            copies: FxHashMap::default(),
        }
    }
}

pub(crate) struct DevicePass<'a> {
    residents: &'a mut Residents,
    inputs: FxHashMap<(usize, usize, TensorType), Tensor>,
    /// The first allocation that failed. The graph is finished with placeholders, and not run.
    pub failure: Option<ggml::Error>,
}

impl<'a> DevicePass<'a> {
    pub fn new(residents: &'a mut Residents) -> Self {
        Self { residents, inputs: FxHashMap::default(), failure: None }
    }

    pub fn holds(&self, layer: usize) -> bool {
        layer >= self.residents.first_layer
    }
}

impl<'a> Pass<'a> {
    fn device_pass(&mut self) -> &mut DevicePass<'a> {
        self.device.as_mut().expect("only layers on a device ask for it")
    }

    pub fn residents(&mut self) -> &mut Residents {
        self.device_pass().residents
    }

    pub fn matrix_on_device(&mut self, matrix: &Matrix) -> Tensor {
        self.copy_of(matrix.tensor.kind, [matrix.width(), matrix.rows()], matrix.tensor.data(), matrix)
    }

    pub fn floats_on_device(&mut self, floats: &Floats) -> Tensor {
        self.copy_of(TensorType::F32, [floats.len(), 1], bytemuck::cast_slice(floats), floats)
    }

    fn copy_of(&mut self, kind: TensorType, shape: [usize; 2], data: &[u8], owner: &(impl Clone + 'static)) -> Tensor {
        let Residents { device, copies, .. } = self.residents();
        let copy = copies.get(&data.as_ptr().addr()).map(|(copy, _)| Ok(copy.clone())).unwrap_or_else(|| {
            let copy = Rc::new(Resident::new(*device, kind, shape, data)?);
            copies.insert(data.as_ptr().addr(), (copy.clone(), Box::new(owner.clone())));
            Ok(copy)
        });
        self.resident_or_fail(copy, kind, shape)
    }

    pub fn resident_or_fail(
        &mut self,
        resident: Result<Rc<Resident>, ggml::Error>,
        kind: TensorType,
        shape: [usize; 2],
    ) -> Tensor {
        match resident {
            Ok(resident) => self.graph.resident(&resident),
            Err(error) => {
                self.device_pass().failure.get_or_insert(error);
                self.graph.placeholder(kind, shape)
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
        self.device_pass().inputs.get(&key).copied().unwrap_or_else(|| {
            let tensor = self.graph.input(kind, shape, &make());
            self.device_pass().inputs.insert(key, tensor);
            tensor
        })
    }
}
