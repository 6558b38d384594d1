//! Folds adapters into a model's tensors, so that the result computes what the model computes with them.

use gguf::names::{EMBEDDING, HEAD, UNSCALED};
use gguf::{Gguf, Metadata, Tensor};

use super::changes::{Adapters, Update};
use crate::matrix::{Matrix, Role, Target};
use crate::{Error, Model, Token};

/// One tensor of a merged model: a stored one, and what adapters change in it.
pub struct MergedTensor {
    /// Its name in the merged model.
    pub name: String,
    /// Its values before the changes, perhaps under another name.
    pub source: Tensor,
    adapters: Adapters,
    patches: Vec<Patch>,
}

/// A matrix that adapters change, inside a tensor that may hold others too.
struct Patch {
    first_row: usize,
    target: Target,
    /// A second name under which adapters change the same matrix, and whose changes come first.
    shared: Option<Target>,
}

/// All that a merged model has.
pub struct Merged {
    /// The matrices and vectors that come from stored ones.
    pub tensors: Vec<MergedTensor>,
    /// The biases that adapters add to, by name. Each takes the place of any tensor of its name.
    pub biases: Vec<(String, Vec<f32>)>,
}

impl Model {
    /// The tensors of this model, which was loaded from `file`, with `adapters` folded in. The settings in
    /// `metadata` that depend on the tensors are brought up to date.
    pub fn merge(&self, file: &Gguf, adapters: &Adapters, metadata: &mut Metadata) -> Result<Merged, Error> {
        let vocabulary_key = format!("{}.vocab_size", self.architecture());
        if metadata.get::<u32>(&vocabulary_key)?.is_some() {
            metadata.set(vocabulary_key, self.vocabulary_size() as u32);
        }
        for (key, value) in &self.inferred_flags {
            metadata.set(format!("{}.{key}", self.architecture()), *value);
        }
        self.head().store(metadata);
        for replacement in &self.replacements {
            metadata.remove(&format!("{UNSCALED}{}", replacement.name));
        }
        let plain = |name: &str, source: &Tensor| MergedTensor {
            name: name.into(),
            source: source.clone(),
            adapters: adapters.clone(),
            patches: Vec::new(),
        };
        let mut tensors: Vec<MergedTensor> = Vec::new();
        for tensor in file.tensors().iter().chain(&self.replacements) {
            match tensors.iter_mut().find(|known| known.name == tensor.name) {
                Some(known) => known.source = tensor.clone(),
                None => tensors.push(plain(&tensor.name, tensor)),
            }
        }
        let mut targets: Vec<_> = self.targets.iter().collect();
        targets.sort_by_key(|(_, target)| target.id);
        let embedding = &self.targets[EMBEDDING];
        let mut biases = Vec::new();
        for (name, target) in targets {
            let is_table_of_a_stack = name != EMBEDDING && name.ends_with(&format!(".{EMBEDDING}"));
            let shared = is_table_of_a_stack.then(|| embedding.clone());
            let is_changed = adapters.change(target);
            // A tied head or table gets a tensor of its own as soon as it differs from the embeddings.
            let parts_from_embedding = match name.as_str() {
                HEAD => is_changed || adapters.change(embedding) || !holds(&embedding.weight.tensor, target),
                _ => is_table_of_a_stack && is_changed,
            };
            let mut index = tensors.iter().position(|tensor| tensor.name == *name);
            if index.is_none() && parts_from_embedding {
                index = Some(tensors.len());
                tensors.push(plain(name, &target.weight.tensor));
            }
            if let Some(bias) = merged_bias(name, target, adapters, index.is_some(), &tensors)? {
                biases.push(bias);
            }
            if is_changed || shared.is_some() && index.is_some() && adapters.change(embedding) {
                // Without a tensor of its own, it is a part of a fused one.
                let holder = index.or_else(|| tensors.iter().position(|tensor| holds(&tensor.source, target)));
                let tensor = &mut tensors[holder.expect("every matrix comes from a tensor")];
                let offset = target.weight.tensor.data().as_ptr().addr() - tensor.source.data().as_ptr().addr();
                let row_bytes = tensor.source.kind.row_bytes(target.weight.width()).expect("the matrix was loaded");
                tensor.patches.push(Patch { first_row: offset / row_bytes, target: target.clone(), shared });
            }
        }
        tensors.retain(|tensor| biases.iter().all(|(name, _)| *name != tensor.name));
        Ok(Merged { tensors, biases })
    }
}

fn holds(tensor: &Tensor, target: &Target) -> bool {
    tensor.data().as_ptr_range().contains(&target.weight.tensor.data().as_ptr())
}

/// The bias of the projection `name`, if adapters add to it.
fn merged_bias(
    name: &str,
    target: &Target,
    adapters: &Adapters,
    has_own_tensor: bool,
    tensors: &[MergedTensor],
) -> Result<Option<(String, Vec<f32>)>, Error> {
    if adapters.updates(target).all(|update| update.bias.is_none()) {
        return Ok(None);
    }
    if !has_own_tensor {
        let problem = format!("its bias for {name} cannot be merged into a fused matrix; merge into the checkpoint");
        return Err(Error::Adapter(problem));
    }
    let mut values = vec![0.0; target.outputs()];
    for update in adapters.updates(target) {
        for (output, value) in values.iter_mut().enumerate() {
            *value += update.bias.as_ref().map_or(0.0, |bias| bias[output]);
            *value *= update.rescale.as_ref().map_or(1.0, |factors| factors[output]);
        }
    }
    let name = name.replace(".weight", ".bias");
    if let Some(own) = tensors.iter().find(|tensor| tensor.name == name) {
        let own = Matrix::new(&own.source, [values.len(), 1])?.to_floats();
        for (value, own) in values.iter_mut().zip(own) {
            *value += own;
        }
    }
    Ok(Some((name, values)))
}

impl MergedTensor {
    /// Whether its values differ from its source's.
    pub fn is_changed(&self) -> bool {
        !self.patches.is_empty()
    }

    /// A function that changes one row of the source, given its index through the whole tensor. It holds the adapters'
    /// factors for this tensor in memory.
    pub fn row_changer(&self) -> impl Fn(usize, &mut [f32]) + Sync {
        let decode = |patch: &Patch| {
            let targets = patch.shared.iter().chain([&patch.target]);
            targets.flat_map(|target| self.adapters.updates(target)).map(Factors::new).collect::<Vec<_>>()
        };
        let factors: Vec<_> = self.patches.iter().map(decode).collect();
        move |index, row| {
            for (patch, factors) in self.patches.iter().zip(&factors) {
                let Some((expert, output)) = patch.locate(index) else { continue };
                for target in patch.shared.iter().chain([&patch.target]) {
                    for trained in self.adapters.trained_tokens(target) {
                        trained.replace_embedding(output as Token, row);
                    }
                }
                for factors in factors {
                    factors.apply(patch.target.role, expert, output, row);
                }
            }
        }
    }
}

impl Patch {
    /// The expert and the output that a row of the tensor belongs to, if it is one of this matrix.
    fn locate(&self, row: usize) -> Option<(usize, usize)> {
        let (experts, skipped) = match self.target.role {
            Role::Experts(layout) => (layout.experts, layout.skipped),
            Role::Projection | Role::Table => (1, 0),
        };
        let row = row.checked_sub(self.first_row)?;
        let expert = row / self.target.weight.rows();
        let output = (row % self.target.weight.rows()).checked_sub(skipped)?;
        (expert < experts && output < self.target.outputs()).then_some((expert, output))
    }
}

/// An update's two factors in F32.
struct Factors<'a> {
    update: &'a Update,
    a: Vec<f32>,
    b: Vec<f32>,
}

impl<'a> Factors<'a> {
    fn new(update: &'a Update) -> Self {
        Self { update, a: update.a.to_floats(), b: update.b.to_floats() }
    }

    fn apply(&self, role: Role, expert: usize, output: usize, row: &mut [f32]) {
        let rank = self.update.b.width();
        let mut change = vec![0.0; row.len()];
        if role == Role::Table {
            let low = &self.a[output * rank..][..rank];
            for (change, b_row) in change.iter_mut().zip(self.b.chunks(rank)) {
                *change = low.iter().zip(b_row).map(|(a, b)| a * b).sum();
            }
        } else {
            let b_row = &self.b[(expert * self.update.b.rows() + output) * rank..][..rank];
            for (b, a_row) in b_row.iter().zip(self.a[expert * rank * row.len()..].chunks(row.len())) {
                for (change, a) in change.iter_mut().zip(a_row) {
                    *change += b * a;
                }
            }
        }
        let rescale = self.update.rescale.as_ref().map_or(1.0, |factors| factors[output]);
        for (value, change) in row.iter_mut().zip(change) {
            *value = (*value + self.update.scale * change) * rescale;
        }
    }
}
