//! An open adapter, with what has been made from it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use gguf::Gguf;
use gguf::names::OMITTED_PARTS;
use graph::{AdapterFile, Model};
use hub::Access;
use progress::Observer;

use super::signature;
use crate::error::Error;
use crate::loading::hash::hash;
use crate::loading::variant::{Variant, lock};
use crate::sources::adapter_file;

/// An adapter keeps this many bindings, and as many variants. Making one again is quick.
const KEPT: usize = 8;

/// An open adapter. Clones share it, and it stays open for as long as one of them or a running row needs it.
#[derive(Clone)]
pub struct Adapter {
    shared: Arc<Shared>,
}

struct Shared {
    /// No other adapter of this process has it, even one that is opened from the same path.
    id: u64,
    path: PathBuf,
    file: AdapterFile,
    /// Whether the model that it was opened for has it merged in.
    is_merged: bool,
    hash: OnceLock<String>,
    /// Oldest first.
    bindings: Mutex<Vec<Binding>>,
    /// For lists of adapters that end in this one, under their ids.
    variants: Mutex<Vec<(Vec<u64>, Arc<Variant>)>>,
}

struct Binding {
    model: Arc<Model>,
    scale: f32,
    adapter: Arc<graph::Adapter>,
}

fn keep_newest<T>(list: &mut Vec<T>, item: T) {
    if list.len() == KEPT {
        list.remove(0);
    }
    list.push(item);
}

impl Adapter {
    pub(crate) fn open(path: &Path, base: &Gguf, access: &Access) -> Result<Self, Error> {
        Self::new(path, base, adapter_file::open_adapter(path, base, access))
    }

    /// The same, but nothing that happens to its file later can change it.
    pub(crate) fn open_copy(path: &Path, base: &Gguf, access: &Access) -> Result<Self, Error> {
        if path.is_file() {
            Self::new(path, base, adapter_file::copy_adapter(path, access))
        } else {
            Self::open(path, base, access)
        }
    }

    fn new(path: &Path, base: &Gguf, file: Result<AdapterFile, Error>) -> Result<Self, Error> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let file = file.map_err(|error| Error::Adapter { path: path.into(), cause: error.into() })?;
        let shared = Shared {
            id: OPENED.fetch_add(1, Ordering::Relaxed),
            path: path.into(),
            is_merged: signature::is_merged(&file, &base.metadata),
            file,
            hash: OnceLock::new(),
            bindings: Mutex::default(),
            variants: Mutex::default(),
        };
        Ok(Self { shared: shared.into() })
    }

    /// What it was opened from.
    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    /// Its size as a GGUF file, which is what it counts for in the budget.
    pub fn bytes(&self) -> usize {
        self.shared.file.gguf().size()
    }

    pub(crate) fn file(&self) -> &AdapterFile {
        &self.shared.file
    }

    fn failure(&self, cause: impl Into<Error>) -> Error {
        Error::Adapter { path: self.path().into(), cause: Box::new(cause.into()) }
    }

    pub(crate) fn hash(&self) -> Result<&str, Error> {
        if let Some(known) = self.shared.hash.get() {
            return Ok(known);
        }
        let file = self.file().gguf();
        let hash = hash(file, &file.metadata, 1)?;
        Ok(self.shared.hash.get_or_init(|| hash))
    }

    /// This adapter at a strength, for `model`. Rows share cached tokens only if they get the same binding.
    pub(crate) fn bind(
        &self,
        model: &Arc<Model>,
        scale: f32,
        observer: &dyn Observer,
    ) -> Result<Arc<graph::Adapter>, Error> {
        if !scale.is_finite() {
            return Err(self.failure(Error::Argument(format!("its scale is {scale}"))));
        }
        if self.shared.is_merged && scale > 0.0 {
            let problem =
                "it is merged into this model already, and would be applied twice; leave it out, or use the base";
            return Err(self.failure(Error::Input(problem.into())));
        }
        let mut bindings = lock(&self.shared.bindings);
        if let Some(known) = bindings.iter().find(|known| Arc::ptr_eq(&known.model, model) && known.scale == scale) {
            return Ok(known.adapter.clone());
        }
        let adapter = Arc::new(graph::Adapter::load(model, self.file(), scale).map_err(|error| self.failure(error))?);
        if bindings.is_empty() {
            let applied = format!("applied {} tensors to {} matrices", adapter.tensor_count(), adapter.matrix_count());
            observer.note(&format!("adapter {}: {applied}, at scale {scale}", self.path().display()));
            if let Ok(Some(parts)) = self.file().gguf().metadata.get::<&str>(OMITTED_PARTS) {
                observer
                    .note(&format!("note: the adapter's tensors for the {parts} are left out; no text passes there"));
            }
        }
        keep_newest(&mut bindings, Binding { model: model.clone(), scale, adapter: adapter.clone() });
        Ok(adapter)
    }

    /// Every binding that it keeps.
    pub(crate) fn bindings(&self) -> Vec<Arc<graph::Adapter>> {
        lock(&self.shared.bindings).iter().map(|binding| binding.adapter.clone()).collect()
    }

    /// The `base` model of `file`, as `adapters` change it. The last of them keeps it, so it is freed with that one.
    pub(crate) fn variant(adapters: &[&Self], base: &Arc<Variant>, file: &Gguf) -> Result<Arc<Variant>, Error> {
        let Some(last) = adapters.last() else { return Ok(base.clone()) };
        let ids: Vec<_> = adapters.iter().map(|adapter| adapter.shared.id).collect();
        let mut variants = lock(&last.shared.variants);
        if let Some((_, variant)) = variants.iter().find(|(known, _)| *known == ids) {
            return Ok(variant.clone());
        }
        let files: Vec<_> = adapters.iter().map(|adapter| adapter.file()).collect();
        let variant = Arc::new(base.changed_by(file, &files).map_err(|error| last.failure(error))?);
        keep_newest(&mut variants, (ids, variant.clone()));
        Ok(variant)
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Adapter").field(&self.path()).finish()
    }
}
