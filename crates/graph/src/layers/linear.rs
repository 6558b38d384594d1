//! The one way to multiply by a weight. The weight is private, so no projection can bypass its adapters.

use ggml::Graph;
use gguf::TensorType;
use kernels::{Multiplication, Pool, Projection, Rows, matmul_all};

use super::adaptation::Adaptation;
use crate::Error;
use crate::loader::Loader;
use crate::matrix::{ExpertRows, Floats, Matrix, Role, Target};
use crate::pass::{Pass, RowAdapters, Site, Value};

pub(crate) struct Linear {
    target: Target,
    bias: Option<Floats>,
}

impl Linear {
    pub fn load(loader: &mut Loader, name: &str, inputs: usize, outputs: usize) -> Result<Self, Error> {
        let tensor = loader.require(&format!("{name}.weight"))?;
        Self::with_weight(loader, name, &tensor, [inputs, outputs])
    }

    /// For a tied head, whose weight is stored under another name.
    pub fn with_weight(
        loader: &mut Loader,
        name: &str,
        weight: &gguf::Tensor,
        shape: [usize; 2],
    ) -> Result<Self, Error> {
        let target = loader.target(&format!("{name}.weight"), weight, shape, Role::Projection)?;
        Ok(Self { target, bias: loader.floats(&format!("{name}.bias"), [shape[1], 1])? })
    }

    /// The matrices of all experts. `tensor` has `layer_rows` rows for each, and may hold another projection too.
    pub fn of_experts(
        loader: &mut Loader,
        name: &str,
        tensor: &gguf::Tensor,
        [inputs, layer_rows]: [usize; 2],
        layout: ExpertRows,
    ) -> Result<Self, Error> {
        let shape = [inputs, layer_rows, layout.experts];
        let target = loader.target(&format!("{name}.weight"), tensor, shape, Role::Experts(layout))?;
        Ok(Self { target, bias: None })
    }

    pub(super) fn target(&self) -> &Target {
        &self.target
    }

    pub fn outputs(&self) -> usize {
        self.target.outputs()
    }
}

impl<'a> Pass<'a> {
    pub fn linear(&mut self, x: &Value<'a>, linear: &'a Linear) -> Value<'a> {
        let [y] = self.linears(x, [linear]);
        y
    }

    /// Several projections of one input, which share its quantisation, and one parallel loop or kernel launch.
    pub fn linears<const N: usize>(&mut self, x: &Value<'a>, linears: [&'a Linear; N]) -> [Value<'a>; N] {
        if self.on_device && linears.iter().all(|linear| self.suits_device(x, linear)) {
            let mut products = self.products_on_device(x, &linears).into_iter();
            return linears.map(|linear| self.finish_on_device(x, linear, products.next().expect("one for each")));
        }
        let width = linears.iter().map(|linear| linear.outputs()).sum();
        let owners = x.owners.clone();
        let tensor = self.kernel([width, x.rows()], &[x], move |pool, sources, out| {
            project(pool, sources[0], linears, 0, &owners, out)
        });
        if let Some(sites) = &mut self.sites {
            sites.push(Site::new(tensor, x, linears.map(Linear::target)));
        }
        let mut all = x.with(tensor, width);
        linears.map(|linear| all.take(linear.outputs()))
    }

    fn suits_device(&mut self, x: &Value, linear: &Linear) -> bool {
        let mut groups = x.owners.groups.iter();
        let has_trained_tokens = groups.any(|(adapters, _)| adapters.trained_tokens(&linear.target).next().is_some());
        !has_trained_tokens && self.device_state().can_multiply(&[&linear.target.weight])
    }

    /// `x` times each weight. Neighbours of one type are a single matrix on the device, if it takes one so large.
    fn products_on_device(&mut self, x: &Value<'a>, linears: &[&Linear]) -> Vec<Value<'a>> {
        let input = self.matrix_of(x);
        let alignment = self.device_state().alignment;
        let mut products = Vec::new();
        let weights: Vec<_> = linears.iter().map(|linear| &linear.target.weight).collect();
        let can_follow = |above: &&Matrix, below: &&Matrix| {
            let offsets = [above.tensor.data().len(), above.rows() * size_of::<f32>()];
            above.tensor.kind == below.tensor.kind && offsets.iter().all(|offset| offset % alignment == 0)
        };
        let stacks = weights
            .chunk_by(can_follow)
            .flat_map(|parts| parts.chunks(if self.device_state().can_multiply(parts) { parts.len() } else { 1 }));
        for parts in stacks.collect::<Vec<_>>() {
            let stacked = self.matrix_on_device(parts);
            // For F32 sums, CUDA widens the whole of a 16-bit matrix in every large product.
            let sum_in_f32 = match parts[0].tensor.kind {
                TensorType::BF16 => false,
                TensorType::F16 => self.device_state().overflows_f16,
                _ => true,
            };
            // Whatever they sum in, back ends may round the input of an F16 matrix to F16. A power of two keeps it in range.
            let is_shrunk = sum_in_f32 && parts[0].tensor.kind == TensorType::F16;
            let input = if is_shrunk { self.graph.scale_bias(input, 1.0 / F16_HEADROOM, 0.0) } else { input };
            let times = |graph: &mut Graph, weight, rows| {
                let product = graph.mul_mat(weight, input, sum_in_f32);
                x.with(if is_shrunk { graph.scale_bias(product, F16_HEADROOM, 0.0) } else { product }, rows)
            };
            match parts {
                // For one row, back ends fuse a pair of products with the gate that follows them.
                [gate, up] if linears.len() == 2 && x.rows() == 1 && x.owners.groups.is_empty() => {
                    let view = |(rows, first_row)| {
                        (self.graph.matrix_view(stacked, [x.width(), rows], x.width(), first_row * x.width()), rows)
                    };
                    let views = [(gate.rows(), 0), (up.rows(), gate.rows())].map(view);
                    products.extend(views.map(|(weight, rows)| times(&mut self.graph, weight, rows)));
                }
                _ => {
                    let mut all = times(&mut self.graph, stacked, parts.iter().map(|part| part.rows()).sum());
                    products.extend(parts.iter().map(|part| all.take(part.rows())));
                }
            }
        }
        products
    }

    /// Applies the adapters and the bias to `y`, the product of `x` and the linear's weight.
    fn finish_on_device(&mut self, x: &Value<'a>, linear: &Linear, mut y: Value<'a>) -> Value<'a> {
        for (adapters, rows) in &x.owners.groups {
            for update in adapters.updates(&linear.target) {
                let input = self.matrix_of(x);
                let before = self.matrix_of(&y);
                let [a, b] = [&update.a, &update.b].map(|factor| self.matrix_on_device(&[factor]));
                let low = self.graph.mul_mat(a, input, true);
                let low = self.graph.scale_bias(low, update.scale, 0.0);
                let low = self.zero_other_rows(low, x.rows(), rows);
                let mut change = self.graph.mul_mat(b, low, true);
                if let Some(bias) = &update.bias {
                    let bias = self.floats_on_device(bias);
                    let biased = self.graph.add(change, bias);
                    change = self.zero_other_rows(biased, x.rows(), rows);
                }
                let mut after = self.graph.add(change, before);
                if let Some(rescale) = &update.rescale {
                    let rescale = self.floats_on_device(rescale);
                    let excess = self.graph.scale_bias(rescale, 1.0, -1.0);
                    let change = self.graph.mul(after, excess);
                    let change = self.zero_other_rows(change, x.rows(), rows);
                    after = self.graph.add(after, change);
                }
                y = y.with(after, y.width());
            }
        }
        let Some(bias) = &linear.bias else { return y };
        let before = self.matrix_of(&y);
        let bias = self.floats_on_device(bias);
        y.with(self.graph.add(before, bias), y.width())
    }
}

/// On a GPU, activations that can overflow F16 may be this many times its largest value.
const F16_HEADROOM: f32 = 256.0;

/// Fills `out` with the linears' results side by side. Linears that have no experts count as `expert` 0.
pub(super) fn project<const N: usize>(
    pool: &Pool,
    input: Rows,
    linears: [&Linear; N],
    expert: usize,
    owners: &RowAdapters,
    out: &mut [f32],
) {
    let mut width = 0;
    let linears = &linears.map(|linear| {
        width += linear.outputs();
        (linear, width - linear.outputs())
    });
    // Biases are added last, so the kernels can do it only if no adapter comes in between.
    let is_adapted = !owners.groups.is_empty();
    let products = linears.map(|(linear, column)| Projection {
        bias: linear.bias.as_deref().filter(|_| !is_adapted),
        ..Projection::new(linear.target.for_kernels(expert), column)
    });
    let mut adaptations = Vec::new();
    for (adapters, rows) in &owners.groups {
        for adapter in 0..adapters.len() {
            let update =
                |&(linear, column): &(&Linear, usize)| Some((adapters.update(adapter, &linear.target)?, column));
            adaptations.extend(Adaptation::new(
                input.count(),
                rows,
                linears.iter().filter_map(update).collect(),
                expert,
            ));
        }
    }
    let base = Multiplication { tokens: &owners.all_rows, projections: &products, out };
    matmul_all(pool, input, [base].into_iter().chain(adaptations.iter_mut().map(Adaptation::down)));
    for (adapters, rows) in &owners.groups {
        for &(linear, column) in linears {
            for trained in adapters.trained_tokens(&linear.target) {
                trained.replace_logits(pool, input, rows, column, out);
            }
        }
    }
    for adaptation in adaptations {
        adaptation.add_to(pool, out, width);
    }
    let biases = linears.iter().filter_map(|(linear, column)| Some((linear.bias.as_ref()?, *column)));
    if is_adapted && biases.clone().next().is_some() {
        pool.for_chunks(out, width, |_, row| {
            for (bias, column) in biases.clone() {
                row[column..].iter_mut().zip(bias.iter()).for_each(|(value, bias)| *value += bias);
            }
        });
    }
}
