//! The operations that have no weights.

use ggml::Tensor;
use gguf::TensorType;
use kernels::Activation;

use super::builder::Pass;
use super::value::{Owners, Value};

impl<'a> Pass<'a> {
    pub fn add(&mut self, a: &Value<'a>, b: &Value<'a>) -> Value<'a> {
        if self.on_device {
            let [left, right] = [a, b].map(|term| self.matrix_of(term));
            return a.with(self.graph.add(left, right), a.width());
        }
        self.map_rows(&[a, b], |sources, row, out| {
            let sums = sources[0].row(row).iter().zip(sources[1].row(row)).map(|(a, b)| a + b);
            for (out, sum) in out.iter_mut().zip(sums) {
                *out = sum;
            }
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
        let x = self.matrix_of(x);
        let factor = factor.map(|factor| self.matrix_of(factor));
        let is_exact = self.device_state().is_exact;
        let graph = &mut self.graph;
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
        let width = x.width();
        let owners = Owners::new(rows.iter().map(|&row| x.owners.of_row[row]).collect());
        let tensor = if self.on_device {
            let indices: Vec<_> = rows.iter().map(|&row| row as i32).collect();
            let indices = self.graph.input(TensorType::I32, &[rows.len()], &indices);
            let all = self.matrix_of(x);
            self.graph.get_rows(all, indices)
        } else {
            let rows = rows.to_vec();
            self.kernel([width, rows.len()], &[x], move |_, sources, out| {
                for (out, &row) in out.chunks_mut(width).zip(&rows) {
                    out.copy_from_slice(sources[0].row(row));
                }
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
