//! One adapter's low-rank updates to some projections of one input, on the CPU.

use kernels::{Multiplication, Pool, Projection, Rows, matmul};

use crate::adapter::Update;

pub(super) struct Adaptation<'a> {
    /// The rows that use the adapter.
    rows: &'a [usize],
    /// Each with the column at which its projection's output starts.
    updates: Vec<(&'a Update, usize)>,
    downs: Vec<Projection<'a>>,
    ups: Vec<Projection<'a>>,
    /// For every row of the input, the results of `downs` side by side.
    low: Vec<f32>,
    ranks: usize,
}

impl<'a> Adaptation<'a> {
    /// `None` if there are no updates.
    pub fn new(row_count: usize, rows: &'a [usize], updates: Vec<(&'a Update, usize)>, expert: usize) -> Option<Self> {
        let mut downs = Vec::new();
        let mut ups = Vec::new();
        let mut ranks = 0;
        for &(update, column) in &updates {
            downs.push(Projection::new(update.a.layer_for_kernels(expert), ranks));
            ups.push(Projection {
                input_column: ranks,
                add_scaled: Some(update.scale),
                ..Projection::new(update.b.layer_for_kernels(expert), column)
            });
            ranks += update.a.rows();
        }
        (ranks > 0).then(|| Self { rows, updates, downs, ups, low: vec![0.0; row_count * ranks], ranks })
    }

    /// The first half of the work, which shares the base weights' parallel loop.
    pub fn down(&mut self) -> Multiplication<'_> {
        Multiplication { tokens: self.rows, projections: &self.downs, out: &mut self.low }
    }

    /// The second half. `out` has the base weights' results, in rows of `width`.
    pub fn add_to(self, pool: &Pool, out: &mut [f32], width: usize) {
        matmul(pool, Rows::new(&self.low, self.ranks), self.rows, &self.ups, out);
        for (update, column) in self.updates {
            for row in self.rows {
                let values = &mut out[row * width + column..];
                if let Some(bias) = &update.bias {
                    for (value, bias) in values.iter_mut().zip(bias.iter()) {
                        *value += bias;
                    }
                }
                if let Some(rescale) = &update.rescale {
                    for (value, factor) in values.iter_mut().zip(rescale.iter()) {
                        *value *= factor;
                    }
                }
            }
        }
    }
}
