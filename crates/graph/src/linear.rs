//! The one way to multiply by a weight. The weight is private, so no projection can bypass its adapters.

use ggml::Tensor;
use gguf::TensorType;
use kernels::{Pool, Product, Rows, multiply};

use crate::Error;
use crate::adapter::Update;
use crate::loader::{Floats, Loader, Target};
use crate::pass::{Owners, Pass, Value};

pub(crate) struct Linear {
    target: Target,
    bias: Option<Floats>,
}

impl Linear {
    pub fn load(loader: &mut Loader, name: &str, inputs: usize, outputs: usize) -> Result<Self, Error> {
        let tensor = loader.require(&format!("{name}.weight"))?;
        Self::with_weight(loader, name, tensor, [inputs, outputs])
    }

    /// For a tied head, whose weight is stored under another name.
    pub fn with_weight(
        loader: &mut Loader,
        name: &str,
        weight: &gguf::Tensor,
        shape: [usize; 2],
    ) -> Result<Self, Error> {
        let target = loader.target(&format!("{name}.weight"), weight, shape)?;
        Ok(Self { target, bias: loader.floats(&format!("{name}.bias"), [shape[1], 1])? })
    }

    fn outputs(&self) -> usize {
        self.target.weight.rows()
    }
}

impl<'a> Pass<'a> {
    pub fn linear(&mut self, x: &Value<'a>, linear: &'a Linear) -> Value<'a> {
        let [y] = self.linears(x, [linear]);
        y
    }

    /// Several projections of one input. On the CPU they share its quantisation and one parallel loop.
    pub fn linears<const N: usize>(&mut self, x: &Value<'a>, linears: [&'a Linear; N]) -> [Value<'a>; N] {
        if self.on_device {
            return linears.map(|linear| x.with(self.linear_on_device(x, linear), linear.outputs()));
        }
        let mut width = 0;
        let placed = linears.map(|linear| {
            width += linear.outputs();
            (linear, width - linear.outputs())
        });
        let owners = x.owners.clone();
        let tensor = self.kernel([width, x.rows()], &[x], move |pool, sources, out| {
            project(pool, sources[0], &placed, &owners, out)
        });
        placed.map(|(linear, column)| Value {
            tensor,
            columns: column..column + linear.outputs(),
            owners: x.owners.clone(),
        })
    }

    fn linear_on_device(&mut self, x: &Value<'a>, linear: &'a Linear) -> Tensor {
        let times = |pass: &mut Self, matrix, input| {
            let matrix = pass.matrix_on_device(matrix);
            let product = pass.graph.mul_mat(matrix, input);
            pass.graph.sum_in_f32(product)
        };
        let mut y = times(self, &linear.target.weight, x.tensor);
        for (adapters, rows) in &x.owners.groups {
            for update in (0..adapters.len()).filter_map(|adapter| adapters.update(adapter, &linear.target)) {
                // The change is computed for every row, and kept for this group's.
                let add_to_group = |pass: &mut Self, y, change, scale| {
                    let mut factors = vec![0.0f32; x.rows()];
                    rows.iter().for_each(|&row| factors[row] = scale);
                    let factors = pass.graph.input(TensorType::F32, &[1, x.rows()], &factors);
                    let kept = pass.graph.mul(change, factors);
                    pass.graph.add(y, kept)
                };
                let low = times(self, &update.a, x.tensor);
                let change = times(self, &update.b, low);
                y = add_to_group(self, y, change, update.scale);
                if let Some(rescale) = &update.rescale {
                    let rescale = self.floats_on_device(rescale);
                    let excess = self.graph.scale_bias(rescale, 1.0, -1.0);
                    let change = self.graph.mul(y, excess);
                    y = add_to_group(self, y, change, 1.0);
                }
            }
        }
        linear.bias.as_ref().map_or(y, |bias| {
            let bias = self.floats_on_device(bias);
            self.graph.add(y, bias)
        })
    }
}

/// Fills `out` with each linear's result, from the column that it is paired with.
fn project(pool: &Pool, input: Rows, linears: &[(&Linear, usize)], owners: &Owners, out: &mut [f32]) {
    let products: Vec<_> =
        linears.iter().map(|(linear, column)| Product::new(linear.target.weight.for_kernels(), *column)).collect();
    multiply(pool, input, &owners.all_rows, &products, out);
    for (adapters, rows) in &owners.groups {
        for adapter in 0..adapters.len() {
            let update =
                |&(linear, column): &(&Linear, usize)| Some((adapters.update(adapter, &linear.target)?, column));
            adapt(pool, input, rows, &linears.iter().filter_map(update).collect::<Vec<_>>(), out);
        }
    }
    let width = out.len() / input.count();
    for (bias, column) in linears.iter().filter_map(|(linear, column)| Some((linear.bias.as_ref()?, *column))) {
        for row in out.chunks_mut(width) {
            row[column..].iter_mut().zip(bias.iter()).for_each(|(value, bias)| *value += bias);
        }
    }
}

/// Applies one adapter's updates to the listed rows of `out`.
fn adapt(pool: &Pool, input: Rows, rows: &[usize], updates: &[(&Update, usize)], out: &mut [f32]) {
    if updates.is_empty() {
        return;
    }
    let (mut downs, mut ups, mut ranks) = (Vec::new(), Vec::new(), 0);
    for &(update, column) in updates {
        downs.push(Product::new(update.a.for_kernels(), ranks));
        ups.push(Product {
            input_column: ranks,
            add_scaled: Some(update.scale),
            ..Product::new(update.b.for_kernels(), column)
        });
        ranks += update.a.rows();
    }
    let mut low = vec![0.0; input.count() * ranks];
    multiply(pool, input, rows, &downs, &mut low);
    multiply(pool, Rows::new(&low, ranks), rows, &ups, out);
    let width = out.len() / input.count();
    for (rescale, column) in updates.iter().filter_map(|(update, column)| Some((update.rescale.as_ref()?, *column))) {
        for row in rows {
            out[row * width + column..].iter_mut().zip(rescale.iter()).for_each(|(value, factor)| *value *= factor);
        }
    }
}
