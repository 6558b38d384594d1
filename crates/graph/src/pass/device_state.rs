//! Which layers run on a device, and the copies of their weights there.

use std::rc::Rc;
use std::sync::Arc;

use ggml::{Arena, Device, Resident, Tensor};
use gguf::TensorType;
use rustc_hash::FxHashMap;

use crate::matrix::Matrix;

/// Runs a model's last `layers` layers, of [`Model::layer_count`](crate::Model::layer_count), on `device`.
#[derive(Clone, Copy, Debug)]
pub struct Offload {
    /// The GPU.
    pub device: Device,
    /// How many layers, counted back from the output head.
    pub layers: usize,
}

/// What a session knows of its device, and keeps there.
pub(crate) struct DeviceState {
    device: Device,
    /// The device's answers to `can_multiply`, which every pass asks for.
    pub multipliable: FxHashMap<(TensorType, [usize; 2]), bool>,
    pub alignment: usize,
    /// By head size.
    flash_attention: FxHashMap<usize, bool>,
    /// An F32 file takes no shortcut that a back end may round to F16.
    pub is_exact: bool,
    /// Whether activations can exceed F16's range, as T5's do.
    pub overflows_f16: bool,
    pub cache_arena: Arena,
    weight_arena: Arena,
    pub first_layer: usize,
    /// Weights are copied when a pass first uses them, and found again by the addresses of their originals.
    copies: FxHashMap<Vec<usize>, WeightCopy>,
    copies_at_last_sweep: usize,
}

struct WeightCopy {
    resident: Rc<Resident>,
    /// Holds a `Weak` of each original, so that its address is not reused.
    has_original: Box<dyn Fn() -> bool>,
}

impl DeviceState {
    pub fn new(Offload { device, layers }: Offload, layer_count: usize) -> Self {
        Self {
            device,
            multipliable: FxHashMap::default(),
            alignment: device.alignment(),
            flash_attention: FxHashMap::default(),
            is_exact: false,
            overflows_f16: false,
            cache_arena: Arena::new(device),
            weight_arena: Arena::new(device),
            first_layer: layer_count.saturating_sub(layers),
            copies: FxHashMap::default(),
            copies_at_last_sweep: 0,
        }
    }

    /// Whether the device takes the rows of all `parts`, which have one type and width, as one matrix.
    pub fn can_multiply(&mut self, parts: &[&Matrix]) -> bool {
        let kind = parts[0].tensor.kind;
        let shape = [parts[0].width(), parts.iter().map(|part| part.rows()).sum()];
        *self.multipliable.entry((kind, shape)).or_insert_with(|| self.device.can_multiply(kind, shape))
    }

    pub fn has_flash_attention(&mut self, head_size: usize) -> bool {
        *self.flash_attention.entry(head_size).or_insert_with(|| self.device.has_flash_attention(head_size))
    }

    /// The one copy of all `originals`, which `upload` makes the first time.
    pub fn copy_of<T: ?Sized + 'static>(
        &mut self,
        originals: &[&Arc<T>],
        upload: impl FnOnce(&mut Arena) -> Result<Resident, ggml::Error>,
    ) -> Result<Rc<Resident>, ggml::Error> {
        let addresses: Vec<_> = originals.iter().map(|original| Arc::as_ptr(original).addr()).collect();
        if let Some(copy) = self.copies.get(&addresses) {
            return Ok(copy.resident.clone());
        }
        // A batch may go through more adapters than the device can hold.
        if self.copies.len() > self.copies_at_last_sweep * 9 / 8 {
            self.copies.retain(|_, copy| (copy.has_original)());
            self.copies_at_last_sweep = self.copies.len();
        }
        let resident = Rc::new(upload(&mut self.weight_arena)?);
        let originals: Vec<_> = originals.iter().map(|original| Arc::downgrade(original)).collect();
        let has_original = Box::new(move || originals.iter().all(|original| original.strong_count() > 0));
        self.copies.insert(addresses, WeightCopy { resident: resident.clone(), has_original });
        Ok(resident)
    }

    /// The heights of the matrices that have been copied, in order.
    #[cfg(test)]
    pub fn rows_of_matrices(&self) -> Vec<usize> {
        let mut rows: Vec<_> = self.copies.values().map(|copy| copy.resident.rows()).filter(|&rows| rows > 1).collect();
        rows.sort_unstable();
        rows
    }
}

/// What one pass has sent to the GPU so far.
pub(crate) struct DevicePass<'a> {
    pub state: &'a mut DeviceState,
    /// Inputs that layers share, under the addresses of what they were made from.
    pub inputs: FxHashMap<(usize, usize, TensorType), Tensor>,
    pub row_masks: Vec<RowMask>,
    /// The first allocation that failed. The graph is finished with stand-ins, and not run.
    pub failure: Option<ggml::Error>,
}

/// `count` factors, which are 1 at `rows` and 0 elsewhere.
pub(crate) struct RowMask {
    pub count: usize,
    pub rows: Vec<usize>,
    pub factors: Tensor,
}

impl<'a> DevicePass<'a> {
    pub fn new(state: &'a mut DeviceState) -> Self {
        Self { state, inputs: FxHashMap::default(), row_masks: Vec::new(), failure: None }
    }

    pub fn holds(&self, layer: usize) -> bool {
        layer >= self.state.first_layer
    }
}
