//! LoRA adapters: checked against a model, with every tensor accounted for.

use std::sync::Arc;

use gguf::names::EMBEDDING;
use gguf::{Gguf, Tensor};

use crate::loader::{Floats, Target};
use crate::matrix::Matrix;
use crate::trained_tokens::{self, TrainedTokens};
use crate::{Error, Model};

const FACTORS: [&str; 4] = [".lora_a", ".lora_b", ".lora_magnitude", ".lora_bias"];

/// The name of the matrix that `tensor` adapts, or `None` if it is a whole tensor of the model.
fn adapted_matrix(tensor: &Tensor) -> Option<&str> {
    FACTORS.iter().chain(&trained_tokens::SUFFIXES).find_map(|suffix| tensor.name.strip_suffix(suffix))
}

/// A GGUF file that is known to hold an adapter.
pub struct AdapterFile(Gguf);

impl AdapterFile {
    pub fn new(file: Gguf) -> Result<Self, Error> {
        if file.metadata.get("general.type")? != Some("adapter") {
            return Err(Error::ModelAsAdapter);
        }
        let problem = match file.metadata.require("adapter.type")? {
            _ if file.tensors().is_empty() => "it has no tensors, so it would change nothing".into(),
            _ if file.metadata.get::<Vec<u32>>("adapter.alora.invocation_tokens")?.is_some() => {
                "it is an activated LoRA (adapter.alora.invocation_tokens), which is not supported".into()
            }
            "lora" | "lora-extended" => return Ok(Self(file)),
            other => format!("its type is {other:?}, and only LoRA is supported"),
        };
        Err(Error::Adapter(problem))
    }

    pub fn gguf(&self) -> &Gguf {
        &self.0
    }

    /// The tensors that take the place of a model's own (PEFT's `modules_to_save`).
    pub fn replacements(&self) -> impl Iterator<Item = &Tensor> {
        self.0.tensors().iter().filter(|tensor| adapted_matrix(tensor).is_none())
    }

    pub(crate) fn check_architecture(&self, model: &str) -> Result<(), Error> {
        match self.0.metadata.require::<&str>("general.architecture")? {
            own if own == model => Ok(()),
            own => Err(Error::Adapter(format!("the adapter is for a {own} model, and this is a {model} model"))),
        }
    }
}

/// What an adapter does to one matrix: `y = (y + scale * B (A x) + bias) * rescale`.
pub(crate) struct Update {
    pub a: Matrix,
    pub b: Matrix,
    pub scale: f32,
    /// PEFT's `lora_bias`, already scaled.
    pub bias: Option<Floats>,
    /// DoRA's magnitude over the norm of the updated row.
    pub rescale: Option<Floats>,
}

/// All that an adapter does to one matrix.
struct Change {
    update: Option<Update>,
    trained_tokens: Option<TrainedTokens>,
}

/// An adapter at one strength, bound to a model's matrices.
pub struct Adapter {
    changes: Vec<Option<Change>>,
    tensor_count: usize,
}

impl Adapter {
    /// An adapter that replaces whole tensors must also have been given to [`Model::load`].
    pub fn load(model: &Model, file: &AdapterFile, strength: f32) -> Result<Self, Error> {
        file.check_architecture(model.architecture())?;
        if let Some(whole) = file.replacements().next().filter(|whole| strength != 1.0 || !model.was_given(whole)) {
            return Err(Error::Adapter(format!(
                "it replaces the whole tensor {}, so it cannot be scaled or chosen per row; give it with --lora",
                whole.name
            )));
        }
        let alpha = file.0.metadata.get("adapter.lora.alpha")?.unwrap_or(0.0);
        let mut changes: Vec<_> = model.targets.iter().map(|_| None).collect();
        for tensor in file.0.tensors() {
            let Some(name) = adapted_matrix(tensor) else { continue };
            let target = model.targets.get(name).ok_or_else(|| Error::UnusedTensor(tensor.name.clone()))?;
            if changes[target.id].is_none() {
                changes[target.id] = Some(Change {
                    update: Update::load(&file.0, name, target, alpha, strength)?,
                    trained_tokens: TrainedTokens::load(&file.0, name, &target.weight, strength)?,
                });
            }
        }
        Ok(Self { changes, tensor_count: file.0.tensors().len() })
    }

    /// How many of the file's tensors are applied: all of them, or loading would have failed.
    pub fn tensor_count(&self) -> usize {
        self.tensor_count
    }

    pub fn matrix_count(&self) -> usize {
        self.changes.iter().flatten().count()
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
        let is_embedding = name.ends_with(EMBEDDING);
        if is_embedding && magnitude.or(bias).is_some() {
            return Err(Error::Adapter("DoRA or a bias on the embeddings is not supported".into()));
        }
        let rank = b.shape[0];
        let width = target.weight.width();
        let rows = target.weight.rows();
        let [a_shape, b_shape] =
            if is_embedding { [[rank, rows], [rank, width]] } else { [[width, rank], [rank, rows]] };
        let factor = |tensor, shape| {
            Matrix::new(tensor, shape)
                .map_err(|error| Error::Adapter(format!("it was made for another model: {error}")))
        };
        let scale = if alpha == 0.0 { strength } else { strength * alpha / rank as f32 };
        let mut update = Self { a: factor(a, a_shape)?, b: factor(b, b_shape)?, scale, bias: None, rescale: None };
        if let Some(bias) = bias {
            update.bias = Some(factor(bias, [rows, 1])?.to_floats().into_iter().map(|bias| scale * bias).collect());
        }
        if let Some(magnitude) = magnitude {
            update.rescale = Some(update.over_row_norms(&target.weight, &factor(magnitude, [rows, 1])?.to_floats()));
        }
        // Beside weights of eight bits or fewer, the rounding is lost in the noise, and decoding reads half as much.
        if target.weight.tensor.kind.is_quantized() && !is_embedding {
            update.a = update.a.narrowed();
            update.b = update.b.narrowed();
        }
        Ok(Some(update))
    }

    fn over_row_norms(&self, weight: &Matrix, magnitudes: &[f32]) -> Floats {
        let (a, b, mut row) = (self.a.to_floats(), self.b.to_floats(), vec![0.0; weight.width()]);
        let rescale = |(index, (b, magnitude)): (usize, (&[f32], &f32))| {
            weight.decode_row(index, &mut row);
            for (b, a) in b.iter().zip(a.chunks(row.len())) {
                row.iter_mut().zip(a).for_each(|(value, a)| *value += self.scale * b * a);
            }
            magnitude / row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32
        };
        b.chunks(self.b.width()).zip(magnitudes).enumerate().map(rescale).collect()
    }
}

/// The adapters of one sequence, applied in order. Sets are equal if they hold the same loaded adapters.
#[derive(Clone, Default)]
pub struct Adapters(Arc<[Arc<Adapter>]>);

impl Adapters {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn update(&self, adapter: usize, target: &Target) -> Option<&Update> {
        self.0[adapter].changes[target.id].as_ref()?.update.as_ref()
    }

    pub(crate) fn updates(&self, target: &Target) -> impl Iterator<Item = &Update> {
        (0..self.len()).filter_map(|adapter| self.update(adapter, target))
    }

    pub(crate) fn trained_tokens(&self, target: &Target) -> impl Iterator<Item = &TrainedTokens> {
        self.0.iter().filter_map(|adapter| adapter.changes[target.id].as_ref()?.trained_tokens.as_ref())
    }
}

impl FromIterator<Arc<Adapter>> for Adapters {
    fn from_iter<I: IntoIterator<Item = Arc<Adapter>>>(adapters: I) -> Self {
        Self(adapters.into_iter().collect())
    }
}

impl PartialEq for Adapters {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(Arc::as_ptr).eq(other.0.iter().map(Arc::as_ptr))
    }
}
