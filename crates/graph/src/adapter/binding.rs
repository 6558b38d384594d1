//! Binds an adapter to a model, with every tensor accounted for.

use gguf::Gguf;
use gguf::names::HEAD;

use super::changes::{Adapter, Change, Update};
use super::file::{AdapterFile, FACTORS, adapted_matrix};
use super::trained_tokens::TrainedTokens;
use crate::matrix::{Floats, Matrix, Role, Target};
use crate::model::BALANCED;
use crate::{Error, Model};

impl Adapter {
    /// An adapter that replaces whole tensors or brings a head must also have been given to [`Model::load`] or [`Model::variant`].
    pub fn load(model: &Model, file: &AdapterFile, strength: f32) -> Result<Self, Error> {
        file.check_architecture(model.architecture())?;
        for whole in file.replacements() {
            let problem = if strength != 1.0 {
                "it cannot be scaled"
            } else if !model.was_given(whole) {
                "the model must be loaded with it"
            } else {
                continue;
            };
            return Err(Error::Adapter(format!("it replaces the whole tensor {}, so {problem}", whole.name)));
        }
        let file = file.gguf();
        let alpha = file.metadata.get("adapter.lora.alpha")?.unwrap_or(0.0);
        let mut changes: Vec<_> = model.targets.iter().map(|_| None).collect();
        for tensor in file.tensors() {
            let Some(name) = adapted_matrix(tensor) else { continue };
            let target = model.targets.get(name).ok_or_else(|| Error::UnusedTensor(tensor.name.clone()))?;
            if name == HEAD && model.is_balanced() {
                return Err(Error::Adapter(BALANCED.into()));
            }
            if changes[target.id].is_none() {
                changes[target.id] = Some(Change {
                    update: Update::load(file, name, target, alpha, strength)?,
                    trained_tokens: TrainedTokens::load(file, name, &target.weight, strength)?,
                });
            }
        }
        Ok(Self { changes, tensor_count: file.tensors().len() })
    }
}

impl Update {
    /// `None` if the file has no factors for the matrix `name`.
    fn load(file: &Gguf, name: &str, target: &Target, alpha: f32, strength: f32) -> Result<Option<Self>, Error> {
        let (a, b, magnitude, bias) = match FACTORS.map(|suffix| file.tensor(&format!("{name}{suffix}"))) {
            [None, None, None, None] => return Ok(None),
            [Some(a), Some(b), magnitude, bias] => (a, b, magnitude, bias),
            _ => return Err(Error::Adapter(format!("it has only one of the two factors for {name}"))),
        };
        let is_embedding = target.role == Role::Table;
        if target.role != Role::Projection && magnitude.or(bias).is_some() {
            return Err(Error::Adapter("DoRA or a bias on the embeddings or on experts is not supported".into()));
        }
        let rank = b.shape[0];
        let width = target.weight.width();
        let rows = target.outputs();
        let [a_shape, b_shape] = match target.role {
            Role::Projection => [[width, rank, 1], [rank, rows, 1]],
            Role::Table => [[rank, rows, 1], [rank, width, 1]],
            Role::Experts(layout) => [[width, rank, layout.experts], [rank, rows, layout.experts]],
        };
        let factor = |tensor, shape| {
            Matrix::new(tensor, shape)
                .map_err(|error| Error::Adapter(format!("it was made for another model: {error}")))
        };
        let scale = if alpha == 0.0 { strength } else { strength * alpha / rank as f32 };
        let mut update = Self { a: factor(a, a_shape)?, b: factor(b, b_shape)?, scale, bias: None, rescale: None };
        if let Some(bias) = bias {
            update.bias = Some(factor(bias, [rows, 1, 1])?.to_floats().into_iter().map(|bias| scale * bias).collect());
        }
        if let Some(magnitude) = magnitude {
            update.rescale = Some(update.over_row_norms(&target.weight, &factor(magnitude, [rows, 1, 1])?.to_floats()));
            // Merging never needs all weights at once, and a pass maps them again.
            target.weight.tensor.release();
        }
        // Beside weights of eight bits or fewer, the rounding is lost in the noise, and decoding reads half as much.
        if target.weight.tensor.kind.is_quantized() && !is_embedding {
            update.a = update.a.narrowed();
            update.b = update.b.narrowed();
        }
        Ok(Some(update))
    }

    /// DoRA's factor for each output: its magnitude over the norm of the updated row.
    fn over_row_norms(&self, weight: &Matrix, magnitudes: &[f32]) -> Floats {
        let a = self.a.to_floats();
        let b = self.b.to_floats();
        let mut row = vec![0.0; weight.width()];
        let mut factors = Vec::new();
        for (index, (b_row, magnitude)) in b.chunks(self.b.width()).zip(magnitudes).enumerate() {
            weight.decode_row(index, &mut row);
            for (b_value, a_row) in b_row.iter().zip(a.chunks(weight.width())) {
                for (value, a_value) in row.iter_mut().zip(a_row) {
                    *value += self.scale * b_value * a_value;
                }
            }
            let squares: f64 = row.iter().map(|&value| f64::from(value).powi(2)).sum();
            factors.push(magnitude / squares.sqrt() as f32);
        }
        factors.into()
    }
}
