//! The graph of one pass, and how our kernels become part of it.

use std::sync::Arc;

use ggml::{Graph, Tensor};
use kernels::{Pool, Rows};
use rustc_hash::FxHashMap;

use super::device_state::{DevicePass, DeviceState};
use super::interrupt::Interrupt;
use super::sites::Site;
use super::value::Value;

pub(crate) struct Pass<'a> {
    pub graph: Graph<'a>,
    pub device: Option<DevicePass<'a>>,
    pub on_device: bool,
    pub pool: &'a Pool,
    /// Cosines and sines, which layers share, under the addresses of their RoPE and of their positions.
    pub rotations: FxHashMap<[usize; 2], Arc<[[f32; 2]]>>,
    /// `Some` if they are to be listed.
    pub sites: Option<Vec<Site<'a>>>,
    interrupt: &'a Interrupt<'a>,
}

impl<'a> Pass<'a> {
    pub fn new(pool: &'a Pool, interrupt: &'a Interrupt<'a>, device: Option<&'a mut DeviceState>) -> Self {
        Self {
            graph: Graph::default(),
            device: device.map(DevicePass::new),
            on_device: false,
            pool,
            rotations: FxHashMap::default(),
            sites: None,
            interrupt,
        }
    }

    /// Says that the operations to come belong to `layer`. Layers are counted through all stacks, and the
    /// output head is the last.
    pub fn enter(&mut self, layer: usize) {
        self.on_device = self.device.as_ref().is_some_and(|device| device.holds(layer));
    }

    /// A tensor that `body` fills from `sources` on the CPU.
    pub fn kernel(
        &mut self,
        shape: [usize; 2],
        sources: &[&Value<'a>],
        body: impl Fn(&Pool, &[Rows], &mut [f32]) + 'a,
    ) -> Tensor {
        let tensors: Vec<_> = sources.iter().map(|source| source.tensor).collect();
        let layouts: Vec<_> = sources.iter().map(|source| (source.stride, source.columns.clone())).collect();
        let pool = self.pool;
        let interrupt = self.interrupt;
        self.graph.custom(shape, tensors, move |sources, out| {
            if !interrupt.is_raised() {
                let rows = sources
                    .iter()
                    .zip(&layouts)
                    .map(|(data, (width, columns))| Rows::new(data, *width).columns(columns.clone()));
                body(pool, &rows.collect::<Vec<_>>(), out);
            }
        })
    }

    /// Rows as wide as the first source, each of which `body` fills by itself.
    pub fn map_rows(
        &mut self,
        sources: &[&Value<'a>],
        body: impl Fn(&[Rows], usize, &mut [f32]) + Sync + 'a,
    ) -> Value<'a> {
        let width = sources[0].width();
        let tensor = self.kernel([width, sources[0].rows()], sources, move |pool, sources, out| {
            pool.for_chunks(out, width, |row, out| body(sources, row, out));
        });
        sources[0].with(tensor, width)
    }
}
