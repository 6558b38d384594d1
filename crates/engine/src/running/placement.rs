//! Decides which layers run on a GPU.

use ggml::Device;
use graph::{Model, Offload};
use progress::Observer;

use crate::error::Error;

/// Which GPU to use.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first one that this build finds, if any.
    #[default]
    FirstGpu,
    /// The device that ggml calls this.
    Named(String),
    /// None.
    None,
}

impl DeviceChoice {
    fn find(&self) -> Result<Option<Device>, Error> {
        match self {
            Self::None => Ok(None),
            Self::FirstGpu => Ok(Device::all().into_iter().find(|device| !device.is_cpu())),
            Self::Named(name) => {
                if let Some(device) = Device::all().into_iter().find(|device| device.name().eq_ignore_ascii_case(name))
                {
                    return Ok(Some(device));
                }
                let known: Vec<_> = Device::all().into_iter().map(Device::name).collect();
                Err(Error::Argument(format!("there is no device {name:?}; give one of {}, or none", known.join(", "))))
            }
        }
    }
}

/// Shares a device between a model, its draft model and their caches.
pub(crate) struct Placement {
    device: Option<Device>,
    wanted: usize,
    budget: Budget,
}

impl Placement {
    /// `wanted` is the most layers of each model to place.
    pub fn new(choice: &DeviceChoice, wanted: usize, observer: &dyn Observer) -> Result<Self, Error> {
        // Looking for a GPU starts its driver, which takes time.
        let is_needless = wanted == 0 && *choice == DeviceChoice::FirstGpu;
        let mut device = if is_needless { None } else { choice.find()?.filter(|_| wanted > 0) };
        match device.map_or(Ok(()), Device::try_out) {
            Ok(()) => {}
            Err(error) if *choice == DeviceChoice::FirstGpu => {
                observer.note(&format!("note: the model stays on the CPU, because {error}"));
                device = None;
            }
            Err(error) => return Err(Error::Input(error.to_string())),
        }
        Ok(Self { device, wanted, budget: Budget::new(device.map_or(0, Device::free_bytes)) })
    }

    /// `whose` names the model in the note.
    pub fn place(&mut self, model: &Model, whose: &str, observer: &dyn Observer) -> Option<Offload> {
        let device = self.device?;
        if let Some(part) = model.cpu_only_part() {
            observer.note(&format!("note: {whose} layers stay on the CPU, because runner has no GPU code for {part}"));
            return None;
        }
        let count = model.layer_count();
        let layers = self.budget.take(&model.layer_bytes(device), self.wanted, model.decoder_blocks());
        let reason = if layers < self.wanted.min(count) { ", which has no room for more" } else { "" };
        observer.note(&format!(
            "{layers} of {whose} {count} layers run on {} ({}){reason}",
            device.name(),
            device.description()
        ));
        let offload = Offload { device, layers };
        let refused = model.refused_matrices(offload);
        if let Some(first) = refused.iter().min() {
            let others = if refused.len() > 1 { format!(" and {} more", refused.len() - 1) } else { String::new() };
            observer.note(&format!(
                "note: the CPU keeps {first}{others}, whose size or type {} cannot multiply by",
                device.name()
            ));
        }
        (layers > 0).then_some(offload)
    }

    /// The size of the largest cache whose share fits on the device.
    pub fn cache_bytes(&self) -> usize {
        self.budget.cache_bytes()
    }
}

/// Weights are copied only when a pass needs them, so the device's own count of free bytes comes too late.
struct Budget {
    for_weights: usize,
    /// Half is for the cache, and half for intermediate results.
    reserve: usize,
    /// The part of the cache that lives on the device.
    cache_share: f64,
}

impl Budget {
    fn new(free: usize) -> Self {
        let reserve = (free / 4).min(1 << 30);
        Self { for_weights: free - reserve, reserve, cache_share: 0.0 }
    }

    /// Takes room for as many of the last `wanted` layers as fit. All but the head, at the end, may have a cache.
    fn take(&mut self, layer_bytes: &[usize], wanted: usize, cached_layers: usize) -> usize {
        let mut layers = 0;
        for &bytes in layer_bytes.iter().rev().take(wanted) {
            let Some(left) = self.for_weights.checked_sub(bytes) else { break };
            self.for_weights = left;
            layers += 1;
        }
        let share = usize::saturating_sub(layers, 1).min(cached_layers) as f64 / cached_layers as f64;
        self.cache_share = self.cache_share.max(share);
        layers
    }

    fn cache_bytes(&self) -> usize {
        // A table there is up to a quarter larger than its contents.
        let room = (self.for_weights + self.reserve / 2) as f64 / 1.25;
        if self.cache_share > 0.0 { (room / self.cache_share) as usize } else { usize::MAX }
    }
}

#[cfg(test)]
mod tests {
    use super::Budget;

    #[test]
    fn a_draft_model_and_the_cache_get_what_the_model_leaves() {
        let mut budget = Budget::new(1000);
        assert_eq!(budget.cache_bytes(), usize::MAX);
        assert_eq!(budget.take(&[200, 200, 200, 200, 100], 3, 4), 3);
        assert_eq!(budget.cache_bytes(), (250 + 125) * 4 / 5 * 2);
        assert_eq!(budget.take(&[100, 100, 100, 100, 100], usize::MAX, 4), 2);
        assert_eq!(budget.cache_bytes(), (50 + 125) * 4 / 5 * 2);
    }
}
