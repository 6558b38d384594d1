//! Which layers run on a device, and the copies of their weights there.

use std::rc::Rc;
use std::sync::Arc;

use ggml::{Arena, Device, Resident};
use gguf::TensorType;
use kernels::Precision;
use rustc_hash::FxHashMap;

use crate::Model;
use crate::matrix::Matrix;

/// Runs a model's last `layers` layers, of [`Model::layer_count`], on `device`.
#[derive(Clone, Copy, Debug)]
pub struct Offload {
    pub device: Device,
    pub layers: usize,
}

/// What a session knows of its device, and keeps there.
pub(crate) struct DeviceState {
    device: Device,
    /// The device's answers to `can_multiply`, which every pass asks for.
    pub multipliable: FxHashMap<(TensorType, [usize; 2]), bool>,
    pub alignment: usize,
    pub has_flash_attention: bool,
    /// An F32 file takes no shortcut that a back end may round to F16.
    pub is_exact: bool,
    /// Whether activations can exceed F16's range, as T5's do.
    pub overflows_f16: bool,
    pub cache_arena: Arena,
    weight_arena: Arena,
    pub first_layer: usize,
    /// Weights are copied when a pass first uses them, and found again by the address of their original.
    copies: FxHashMap<usize, WeightCopy>,
    copies_at_last_sweep: usize,
}

struct WeightCopy {
    resident: Rc<Resident>,
    /// Holds a `Weak` of the original, so that its address is not reused.
    has_original: Box<dyn Fn() -> bool>,
}

impl DeviceState {
    pub fn new(Offload { device, layers }: Offload, model: &Model) -> Self {
        Self {
            device,
            multipliable: FxHashMap::default(),
            alignment: device.alignment(),
            has_flash_attention: device.has_flash_attention(model.shape().heads.size),
            is_exact: model.default_precision() == Precision::F32,
            overflows_f16: model.decoder_start().is_some(),
            cache_arena: Arena::new(device),
            weight_arena: Arena::new(device),
            first_layer: model.layer_count().saturating_sub(layers),
            copies: FxHashMap::default(),
            copies_at_last_sweep: 0,
        }
    }

    /// Whether the device takes the rows of all `parts`, which have one type and width, as one matrix.
    pub fn can_multiply(&mut self, parts: &[&Matrix]) -> bool {
        let (kind, shape) = (parts[0].tensor.kind, [parts[0].width(), parts.iter().map(|part| part.rows()).sum()]);
        *self.multipliable.entry((kind, shape)).or_insert_with(|| self.device.can_multiply(kind, shape))
    }

    /// The copy of `original`, which `upload` makes the first time.
    pub fn copy_of<T: ?Sized + 'static>(
        &mut self,
        original: &Arc<T>,
        upload: impl FnOnce(&mut Arena) -> Result<Resident, ggml::Error>,
    ) -> Result<Rc<Resident>, ggml::Error> {
        let address = Arc::as_ptr(original).addr();
        if let Some(copy) = self.copies.get(&address) {
            return Ok(copy.resident.clone());
        }
        // A batch may go through more adapters than the device can hold.
        if self.copies.len() > self.copies_at_last_sweep * 9 / 8 {
            self.copies.retain(|_, copy| (copy.has_original)());
            self.copies_at_last_sweep = self.copies.len();
        }
        let (resident, original) = (Rc::new(upload(&mut self.weight_arena)?), Arc::downgrade(original));
        let has_original = Box::new(move || original.strong_count() > 0);
        self.copies.insert(address, WeightCopy { resident: resident.clone(), has_original });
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
