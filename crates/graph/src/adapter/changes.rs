//! What adapters do to a model's matrices.

use std::sync::{Arc, LazyLock};

use super::trained_tokens::TrainedTokens;
use crate::matrix::{Floats, Matrix, Target};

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
pub(super) struct Change {
    pub update: Option<Update>,
    pub trained_tokens: Option<TrainedTokens>,
}

/// An adapter at one strength, bound to a model's matrices.
pub struct Adapter {
    /// By the ids of the matrices.
    pub(super) changes: Vec<Option<Change>>,
    pub(super) tensor_count: usize,
}

impl Adapter {
    /// How many of the file's tensors are applied: all of them, or loading would have failed.
    pub fn tensor_count(&self) -> usize {
        self.tensor_count
    }

    /// How many matrices it changes.
    pub fn matrix_count(&self) -> usize {
        self.changes.iter().flatten().count()
    }
}

/// The adapters of one sequence, applied in order. Sets are equal if they hold the same loaded adapters.
#[derive(Clone, Default)]
pub struct Adapters {
    list: Arc<[Arc<Adapter>]>,
}

impl Adapters {
    pub(crate) fn none() -> &'static Self {
        static NONE: LazyLock<Adapters> = LazyLock::new(Adapters::default);
        &NONE
    }

    pub(crate) fn len(&self) -> usize {
        self.list.len()
    }

    /// Whether `adapter` is one of them.
    pub fn contains(&self, adapter: &Arc<Adapter>) -> bool {
        self.list.iter().any(|own| Arc::ptr_eq(own, adapter))
    }

    /// Whether any of them does anything to `target`.
    pub(crate) fn change(&self, target: &Target) -> bool {
        self.list.iter().any(|adapter| adapter.changes[target.id].is_some())
    }

    pub(crate) fn update(&self, adapter: usize, target: &Target) -> Option<&Update> {
        self.list[adapter].changes[target.id].as_ref()?.update.as_ref()
    }

    pub(crate) fn updates(&self, target: &Target) -> impl Iterator<Item = &Update> {
        (0..self.len()).filter_map(|adapter| self.update(adapter, target))
    }

    pub(crate) fn trained_tokens(&self, target: &Target) -> impl Iterator<Item = &TrainedTokens> {
        self.list.iter().filter_map(|adapter| adapter.changes[target.id].as_ref()?.trained_tokens.as_ref())
    }
}

impl FromIterator<Arc<Adapter>> for Adapters {
    fn from_iter<I: IntoIterator<Item = Arc<Adapter>>>(adapters: I) -> Self {
        Self { list: adapters.into_iter().collect() }
    }
}

impl PartialEq for Adapters {
    fn eq(&self, other: &Self) -> bool {
        self.list.iter().map(Arc::as_ptr).eq(other.list.iter().map(Arc::as_ptr))
    }
}
