//! From `--device` and `-ngl` to the layers that run on a device.

use anyhow::Result;
use ggml::Device;
use graph::{Model, Offload};

use crate::args::ModelArgs;
use crate::exit::usage;
use crate::{files, memory};

/// Left free on a device for the cache and for intermediate results.
const RESERVE_BYTES: usize = 1 << 30;

pub fn list_devices() -> Result<()> {
    let line = |device: Device| {
        format!("{}: {} ({} free)\n", device.name(), device.description(), memory::show(device.free_bytes()))
    };
    files::print(Device::all().into_iter().map(line).collect::<String>())
}

pub fn choose(args: &ModelArgs, model: &Model) -> Result<Option<Offload>> {
    let device = match args.device.as_deref() {
        Some("none") => None,
        None if args.n_gpu_layers == 0 => None,
        None => Device::all().into_iter().find(|device| !device.is_cpu()),
        Some(name) => {
            let known = || Device::all().into_iter().map(Device::name).collect::<Vec<_>>().join(", ");
            let found = Device::all().into_iter().find(|device| device.name().eq_ignore_ascii_case(name));
            Some(found.ok_or_else(|| usage(format!("there is no device {name:?}; give one of {}, or none", known())))?)
        }
    };
    let Some(device) = device.filter(|_| args.n_gpu_layers > 0) else { return Ok(None) };
    let (free, wanted) = (device.free_bytes(), args.n_gpu_layers.min(model.layer_count()));
    let layers = wanted.min(model.layers_fitting(free - RESERVE_BYTES.min(free / 4)));
    let reason = if layers < wanted { ", which has no room for more" } else { "" };
    note!("{layers} of {} layers run on {} ({}){reason}", model.layer_count(), device.name(), device.description());
    Ok((layers > 0).then_some(Offload { device, layers }))
}
