//! LoRA adapters: checked against a model, with every tensor accounted for.

use std::sync::Arc;

use gguf::names::EMBEDDING;
use gguf::{Gguf, Tensor};

use crate::loader::{Floats, Target};
use crate::matrix::Matrix;
use crate::{Error, Model};

const FACTORS: [&str; 3] = [".lora_a", ".lora_b", ".lora_magnitude"];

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
        self.0.tensors().iter().filter(|tensor| !FACTORS.iter().any(|suffix| tensor.name.ends_with(suffix)))
    }

    pub(crate) fn check_architecture(&self, model: &str) -> Result<(), Error> {
        match self.0.metadata.require::<&str>("general.architecture")? {
            own if own == model => Ok(()),
            own => Err(Error::Adapter(format!("the adapter is for a {own} model, and this is a {model} model"))),
        }
    }
}

/// What an adapter does to one matrix: `y = (y + scale * B (A x)) * rescale`.
pub(crate) struct Update {
    pub a: Matrix,
    pub b: Matrix,
    pub scale: f32,
    /// DoRA's magnitude over the norm of the updated row.
    pub rescale: Option<Floats>,
}

/// An adapter at one strength, bound to a model's matrices.
pub struct Adapter {
    updates: Vec<Option<Update>>,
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
        let mut updates: Vec<_> = model.targets.iter().map(|_| None).collect();
        for tensor in file.0.tensors() {
            let Some(name) = FACTORS.iter().find_map(|suffix| tensor.name.strip_suffix(suffix)) else { continue };
            let target = model.targets.get(name).ok_or_else(|| Error::UnusedTensor(tensor.name.clone()))?;
            if updates[target.id].is_none() {
                updates[target.id] = Some(Update::load(&file.0, name, target, alpha, strength)?);
            }
        }
        Ok(Self { updates, tensor_count: file.0.tensors().len() })
    }

    /// How many of the file's tensors are applied: all of them, or loading would have failed.
    pub fn tensor_count(&self) -> usize {
        self.tensor_count
    }

    pub fn matrix_count(&self) -> usize {
        self.updates.iter().flatten().count()
    }
}

impl Update {
    fn load(file: &Gguf, name: &str, target: &Target, alpha: f32, strength: f32) -> Result<Self, Error> {
        let [a, b, magnitude] = FACTORS.map(|suffix| file.tensor(&format!("{name}{suffix}")));
        let (Some(a), Some(b)) = (a, b) else {
            return Err(Error::Adapter(format!("it has only one of the two factors for {name}")));
        };
        let (rank, width, rows) = (b.shape[0], target.weight.width(), target.weight.rows());
        let shapes = if name == EMBEDDING { [[rank, rows], [rank, width]] } else { [[width, rank], [rank, rows]] };
        let factor = |tensor, shape| {
            Matrix::new(tensor, shape)
                .map_err(|error| Error::Adapter(format!("it was made for another model: {error}")))
        };
        let scale = if alpha == 0.0 { strength } else { strength * alpha / rank as f32 };
        let mut update = Self { a: factor(a, shapes[0])?, b: factor(b, shapes[1])?, scale, rescale: None };
        if let Some(magnitude) = magnitude {
            if name == EMBEDDING {
                return Err(Error::Adapter("DoRA on the embeddings is not supported".into()));
            }
            update.rescale = Some(update.over_row_norms(&target.weight, &factor(magnitude, [rows, 1])?.to_floats()));
        }
        // Beside weights of eight bits or fewer, the rounding is lost in the noise, and decoding reads half as much.
        if target.weight.tensor.kind.is_quantized() && name != EMBEDDING {
            (update.a, update.b) = (update.a.narrowed(), update.b.narrowed());
        }
        Ok(update)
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
        self.0[adapter].updates[target.id].as_ref()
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
