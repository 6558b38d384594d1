//! RMSNorm and LayerNorm.

use ggml::Graph;

use crate::Error;
use crate::loader::Loader;
use crate::matrix::Floats;
use crate::pass::{Pass, Value};

/// Weights that are narrower than a row norm each head by itself.
pub(crate) struct Norm {
    weights: Floats,
    /// Only LayerNorm has these.
    biases: Option<Floats>,
    epsilon: f32,
}

impl Norm {
    /// RMSNorm with the weights `NAME.weight`.
    pub fn load(loader: &mut Loader, name: &str, width: usize, epsilon: f32) -> Result<Self, Error> {
        Ok(Self::rms(loader.require_floats(&format!("{name}.weight"), [width, 1])?, epsilon))
    }

    pub fn rms(weights: Floats, epsilon: f32) -> Self {
        Self { weights, biases: None, epsilon }
    }

    /// LayerNorm, which also takes `NAME.bias`. It has no lowering for a GPU.
    pub fn load_layer_norm(loader: &mut Loader, name: &str, width: usize, epsilon: f32) -> Result<Self, Error> {
        let norm = Self::load(loader, name, width, epsilon)?;
        Ok(Self { biases: Some(loader.require_floats(&format!("{name}.bias"), [width, 1])?), ..norm })
    }

    /// LayerNorm, with biases only if the file has them.
    pub fn load_centring(loader: &mut Loader, name: &str, width: usize, epsilon: f32) -> Result<Self, Error> {
        let biases = loader.floats(&format!("{name}.bias"), [width, 1])?.unwrap_or_else(|| vec![0.0; width].into());
        Ok(Self { biases: Some(biases), ..Self::load(loader, name, width, epsilon)? })
    }

    /// Norms each run of `values` that is as long as the weights.
    pub fn apply(&self, values: &mut [f32]) {
        for run in values.chunks_mut(self.weights.len()) {
            match &self.biases {
                Some(biases) => kernels::layer_norm(run, &self.weights, biases, self.epsilon),
                None => kernels::rms_norm(run, &self.weights, self.epsilon),
            }
        }
    }

    pub fn is_layer_norm(&self) -> bool {
        self.biases.is_some()
    }

    /// The same RMSNorm, with its output divided by `divisor`.
    pub fn divided_by(self, divisor: f32) -> Self {
        Self { weights: self.weights.iter().map(|weight| weight / divisor).collect(), ..self }
    }
}

impl<'a> Pass<'a> {
    /// `x` itself if there is no norm.
    pub fn norm_if(&mut self, x: &Value<'a>, norm: Option<&'a Norm>) -> Value<'a> {
        norm.map_or_else(|| x.clone(), |norm| self.norm(x, norm))
    }

    /// The norm of `a + b * scale`.
    pub fn norm_of_sum(&mut self, a: &Value<'a>, b: &Value<'a>, scale: f32, norm: &'a Norm) -> Value<'a> {
        if self.on_device {
            let sum = self.add_scaled(a, b, scale);
            return self.norm(&sum, norm);
        }
        self.map_rows(&[a, b], move |sources, row, out| {
            kernels::add_scaled(sources[0].row(row), sources[1].row(row), scale, out);
            norm.apply(out);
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
            norm.apply(out);
        })
    }
}
