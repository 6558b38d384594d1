//! One graph under construction, and its simple operations.
//!
//! Each operation lowers to our kernels, as a ggml custom op, or to stock ggml ops when its layer is on a device.

use std::ops::Range;
use std::rc::Rc;

use ggml::{Graph, Tensor};
use gguf::TensorType;
use kernels::{Activation, Pool, Rows};

use crate::Adapters;
use crate::device_pass::DevicePass;
use crate::interrupt::Interrupt;
use crate::loader::Floats;
use crate::offload::DeviceState;

/// Rows of activations: some columns of a tensor, because fused projections share one.
#[derive(Clone)]
pub(crate) struct Value<'a> {
    pub tensor: Tensor,
    /// The width of the whole tensor.
    pub stride: usize,
    pub columns: Range<usize>,
    pub owners: Rc<Owners<'a>>,
}

impl<'a> Value<'a> {
    pub fn new(tensor: Tensor, width: usize, owners: Rc<Owners<'a>>) -> Self {
        Self { tensor, stride: width, columns: 0..width, owners }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn rows(&self) -> usize {
        self.owners.of_row.len()
    }

    /// The same rows with other contents.
    pub fn with(&self, tensor: Tensor, width: usize) -> Self {
        Self::new(tensor, width, self.owners.clone())
    }

    /// Splits the first `width` columns off.
    pub fn take(&mut self, width: usize) -> Self {
        self.columns.start += width;
        Self { columns: self.columns.start - width..self.columns.start, ..self.clone() }
    }
}

/// Which adapters apply to which rows.
pub(crate) struct Owners<'a> {
    of_row: Vec<&'a Adapters>,
    pub all_rows: Vec<usize>,
    pub groups: Vec<(&'a Adapters, Vec<usize>)>,
}

impl<'a> Owners<'a> {
    pub fn new(of_row: Vec<&'a Adapters>) -> Rc<Self> {
        let mut groups: Vec<(_, Vec<_>)> = Vec::new();
        for (row, &adapters) in of_row.iter().enumerate().filter(|(_, adapters)| adapters.len() > 0) {
            match groups.iter_mut().find(|(known, _)| *known == adapters) {
                Some((_, rows)) => rows.push(row),
                None => groups.push((adapters, vec![row])),
            }
        }
        Rc::new(Self { all_rows: (0..of_row.len()).collect(), of_row, groups })
    }
}

/// RMSNorm. Weights narrower than a row norm each head by itself.
pub(crate) struct Norm {
    pub weights: Floats,
    pub epsilon: f32,
}

pub(crate) struct Pass<'a> {
    pub graph: Graph<'a>,
    pub device: Option<DevicePass<'a>>,
    pub on_device: bool,
    pub pool: &'a Pool,
    interrupt: &'a Interrupt<'a>,
}

impl<'a> Pass<'a> {
    pub fn new(pool: &'a Pool, interrupt: &'a Interrupt<'a>, device: Option<&'a mut DeviceState>) -> Self {
        Self { graph: Graph::default(), device: device.map(DevicePass::new), on_device: false, pool, interrupt }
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
        let (pool, interrupt) = (self.pool, self.interrupt);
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

    pub fn add(&mut self, a: &Value<'a>, b: &Value<'a>) -> Value<'a> {
        if self.on_device {
            let [left, right] = [a, b].map(|term| self.matrix_of(term));
            return a.with(self.graph.add(left, right), a.width());
        }
        self.map_rows(&[a, b], |sources, row, out| {
            let sums = sources[0].row(row).iter().zip(sources[1].row(row)).map(|(a, b)| a + b);
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum);
        })
    }

    pub fn norm(&mut self, x: &Value<'a>, norm: &'a Norm) -> Value<'a> {
        let size = norm.weights.len();
        if self.on_device {
            let weights = self.floats_on_device(&norm.weights);
            let scaled = |graph: &mut Graph, x| {
                let normed = graph.rms_norm(x, norm.epsilon);
                graph.mul(normed, weights)
            };
            if size < x.stride {
                return self.by_head(x, size, scaled);
            }
            return x.with(scaled(&mut self.graph, x.tensor), size);
        }
        self.map_rows(&[x], move |sources, row, out| {
            out.copy_from_slice(sources[0].row(row));
            out.chunks_mut(size).for_each(|head| kernels::rms_norm(head, &norm.weights, norm.epsilon));
        })
    }

    /// `activation(x)`, times `factor` in a gated block.
    pub fn activate(&mut self, activation: Activation, x: &Value<'a>, factor: Option<&Value<'a>>) -> Value<'a> {
        if self.on_device {
            return x.with(self.activate_on_device(activation, x, factor), x.width());
        }
        let sources: Vec<_> = [x].into_iter().chain(factor).collect();
        self.map_rows(&sources, move |sources, row, out| {
            activation.apply(sources[0].row(row), sources.get(1).map(|factor| factor.row(row)), out);
        })
    }

    fn activate_on_device(&mut self, activation: Activation, x: &Value, factor: Option<&Value>) -> Tensor {
        let (x, factor) = (self.matrix_of(x), factor.map(|factor| self.matrix_of(factor)));
        let (is_exact, graph) = (self.device_state().is_exact, &mut self.graph);
        let activated = match (activation, factor) {
            (Activation::Silu, Some(factor)) => return graph.swiglu(x, factor),
            (Activation::Gelu, Some(factor)) if !is_exact => return graph.geglu(x, factor),
            (Activation::Relu, _) => graph.relu(x),
            (Activation::Silu, _) => graph.silu(x),
            // Spelled out, because ggml's own GELU is an F16 table on some back ends.
            (Activation::Gelu, _) => {
                let squared = graph.mul(x, x);
                let slope = graph.scale_bias(squared, 1.595_769_2 * 0.044_715, 1.595_769_2);
                let argument = graph.mul(slope, x);
                let gate = graph.sigmoid(argument);
                graph.mul(gate, x)
            }
        };
        factor.map_or(activated, |factor| graph.mul(activated, factor))
    }

    /// The listed rows of `x`, which ascend.
    pub fn select(&mut self, x: &Value<'a>, rows: &[usize]) -> Value<'a> {
        if rows.len() == x.rows() {
            return x.clone();
        }
        let (width, owners) = (x.width(), Owners::new(rows.iter().map(|&row| x.owners.of_row[row]).collect()));
        let tensor = if self.on_device {
            let indices: Vec<_> = rows.iter().map(|&row| row as i32).collect();
            let indices = self.graph.input(TensorType::I32, &[rows.len()], &indices);
            let all = self.matrix_of(x);
            self.graph.get_rows(all, indices)
        } else {
            let rows = rows.to_vec();
            self.kernel([width, rows.len()], &[x], move |_, sources, out| {
                out.chunks_mut(width).zip(&rows).for_each(|(out, &row)| out.copy_from_slice(sources[0].row(row)));
            })
        };
        Value::new(tensor, width, owners)
    }

    /// The rows of `top`, then those of `bottom`. A plain copy, so ggml's own serves everywhere.
    pub fn stack(&mut self, top: &Value<'a>, bottom: &Value<'a>) -> Value<'a> {
        let owners = Owners::new([&top.owners.of_row[..], &bottom.owners.of_row].concat());
        Value { tensor: self.graph.concat_rows(top.tensor, bottom.tensor), owners, ..top.clone() }
    }
}
