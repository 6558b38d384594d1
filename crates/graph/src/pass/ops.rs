//! The operations that have no weights.

use gguf::TensorType;

use super::builder::Pass;
use super::value::{RowAdapters, Value};

impl<'a> Pass<'a> {
    pub fn add(&mut self, a: &Value<'a>, b: &Value<'a>) -> Value<'a> {
        self.add_scaled(a, b, 1.0)
    }

    /// `a + b * scale`.
    pub fn add_scaled(&mut self, a: &Value<'a>, b: &Value<'a>, scale: f32) -> Value<'a> {
        if self.on_device {
            let b = self.scale(b, scale);
            let [left, right] = [a, &b].map(|term| self.matrix_of(term));
            return a.with(self.graph.add(left, right), a.width());
        }
        self.map_rows(&[a, b], move |sources, row, out| {
            kernels::add_scaled(sources[0].row(row), sources[1].row(row), scale, out);
        })
    }

    pub fn scale(&mut self, x: &Value<'a>, factor: f32) -> Value<'a> {
        if factor == 1.0 {
            return x.clone();
        }
        if self.on_device {
            let mut input = self.matrix_of(x);
            if x.stride != x.width() {
                input = self.graph.cont(input);
            }
            return x.with(self.graph.scale_bias(input, factor, 0.0), x.width());
        }
        self.map_rows(&[x], move |sources, row, out| {
            for (out, value) in out.iter_mut().zip(sources[0].row(row)) {
                *out = value * factor;
            }
        })
    }

    /// Multiplies each row by its own factor.
    pub fn scale_rows(&mut self, x: &Value<'a>, factors: Vec<f32>) -> Value<'a> {
        if self.on_device {
            let input = self.matrix_of(x);
            let factors = self.graph.input(TensorType::F32, &[1, factors.len()], &factors);
            return x.with(self.graph.mul(input, factors), x.width());
        }
        self.map_rows(&[x], move |sources, row, out| {
            for (out, value) in out.iter_mut().zip(sources[0].row(row)) {
                *out = value * factors[row];
            }
        })
    }

    /// Value by value. Only layers that stay on the CPU need it.
    pub fn multiply(&mut self, a: &Value<'a>, b: &Value<'a>) -> Value<'a> {
        self.map_rows(&[a, b], |sources, row, out| {
            for ((out, a), b) in out.iter_mut().zip(sources[0].row(row)).zip(sources[1].row(row)) {
                *out = a * b;
            }
        })
    }

    /// The listed rows of `x`, which ascend.
    pub fn select(&mut self, x: &Value<'a>, rows: &[usize]) -> Value<'a> {
        if rows.len() == x.rows() {
            return x.clone();
        }
        let width = x.width();
        let owners = x.owners.of(rows.iter().copied()).into();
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
        let owners = RowAdapters::new([&top.owners.of_row[..], &bottom.owners.of_row].concat()).into();
        Value { tensor: self.graph.concat_rows(top.tensor, bottom.tensor), owners, ..top.clone() }
    }
}
