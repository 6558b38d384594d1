//! RMSNorm.

use ggml::Graph;

use crate::Error;
use crate::loader::Loader;
use crate::matrix::Floats;
use crate::pass::{Pass, Value};

/// Weights that are narrower than a row norm each head by itself.
pub(crate) struct Norm {
    weights: Floats,
    epsilon: f32,
}

impl Norm {
    pub fn load(loader: &mut Loader, name: &str, width: usize, epsilon: f32) -> Result<Self, Error> {
        let name = format!("{name}.weight");
        let weights = loader.floats(&name, [width, 1])?.ok_or(Error::MissingTensor(name))?;
        Ok(Self { weights, epsilon })
    }

    /// The same norm, with its output divided by `divisor`.
    pub fn divided_by(self, divisor: f32) -> Self {
        Self { weights: self.weights.iter().map(|weight| weight / divisor).collect(), ..self }
    }
}

impl<'a> Pass<'a> {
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
            for head in out.chunks_mut(size) {
                kernels::rms_norm(head, &norm.weights, norm.epsilon);
            }
        })
    }
}
