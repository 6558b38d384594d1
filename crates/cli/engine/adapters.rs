//! Loads each adapter once, however many rows use it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gguf::{Gguf, Metadata};
use graph::{Adapter, AdapterFile, Adapters, Model, Pool};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::hub::Access;
use crate::row::Lora;
use crate::sources;

/// Adapters that only rows name are kept up to this many.
const KEPT: usize = 64;
const TOKENS: &str = "tokenizer.ggml.tokens";

struct Loaded {
    lora: Lora,
    file: Rc<AdapterFile>,
    adapter: Arc<Adapter>,
    hash: Option<String>,
}

pub struct AdapterStore {
    model: Arc<Model>,
    base: Rc<Gguf>,
    access: Access,
    /// The command line's. They are the first of `loaded`, and stay.
    pub defaults: Vec<Lora>,
    loaded: VecDeque<Loaded>,
    pub(super) hash_with: Option<Rc<Pool>>,
}

impl AdapterStore {
    pub(super) fn open(loras: &[Lora], base: &Gguf, access: &Access) -> Result<Vec<AdapterFile>> {
        loras.iter().map(|lora| sources::adapter(&lora.path, base, access)).collect()
    }

    pub(super) fn new(
        model: Arc<Model>,
        base: Rc<Gguf>,
        access: Access,
        defaults: Vec<Lora>,
        files: Vec<AdapterFile>,
    ) -> Result<Self> {
        let mut store =
            Self { model, base, access, defaults: defaults.clone(), loaded: VecDeque::new(), hash_with: None };
        defaults.iter().zip(files).try_for_each(|(lora, file)| store.bind(lora, file.into(), true))?;
        Ok(store)
    }

    fn bind(&mut self, lora: &Lora, file: Rc<AdapterFile>, announce: bool) -> Result<()> {
        let name = lora.path.display();
        let adapter = Adapter::load(&self.model, &file, lora.scale)
            .with_context(|| format!("the adapter {name} cannot be used"))?;
        if announce {
            note!(
                "adapter {name}: applied {} tensors to {} matrices, at scale {}",
                adapter.tensor_count(),
                adapter.matrix_count(),
                lora.scale
            );
        }
        self.loaded.push_back(Loaded { lora: lora.clone(), file, adapter: adapter.into(), hash: None });
        Ok(())
    }

    /// The adapters for a row, and what its record says of them.
    pub fn get(&mut self, loras: Option<&[Lora]>) -> Result<(Adapters, Value)> {
        let loras = loras.unwrap_or(&self.defaults).to_vec();
        let is_dropped = |loaded: &&Loaded| {
            changes_the_model(&loaded.file) && loras.iter().all(|lora| lora.path != loaded.lora.path)
        };
        if let Some(loaded) = self.loaded.iter().take(self.defaults.len()).find(is_dropped) {
            bail!("the adapter {} changes the model itself, so no row can do without it", loaded.lora.path.display());
        }
        let (adapters, described): (Vec<_>, Vec<_>) =
            loras.iter().map(|lora| self.load(lora)).collect::<Result<_>>()?;
        Ok((adapters.into_iter().collect(), described.into()))
    }

    fn load(&mut self, lora: &Lora) -> Result<(Arc<Adapter>, Value)> {
        if !self.loaded.iter().any(|loaded| loaded.lora == *lora) {
            let known =
                self.loaded.iter().find(|loaded| loaded.lora.path == lora.path).map(|loaded| loaded.file.clone());
            let is_new = known.is_none();
            let file = known.map_or_else(|| sources::adapter(&lora.path, &self.base, &self.access).map(Rc::new), Ok)?;
            if is_new && changes_the_model(&file) {
                bail!(
                    "the adapter {} replaces whole tensors or adds tokens, so it must be given with --lora",
                    lora.path.display()
                );
            }
            if self.loaded.len() >= self.defaults.len() + KEPT {
                self.loaded.remove(self.defaults.len());
            }
            self.bind(lora, file, is_new)?;
        }
        let loaded = self.loaded.iter_mut().find(|loaded| loaded.lora == *lora).expect("loaded above");
        // Through text, so that 0.1 is not recorded as 0.10000000149.
        let mut described =
            json!({"path": lora.path.to_string_lossy(), "scale": lora.scale.to_string().parse::<f64>()?});
        if let Some(pool) = &self.hash_with {
            described["hash"] = loaded.hash.get_or_insert_with(|| hash(loaded.file.gguf(), pool)).as_str().into();
        }
        Ok((loaded.adapter.clone(), described))
    }
}

fn changes_the_model(file: &AdapterFile) -> bool {
    file.replacements().next().is_some() || file.gguf().metadata.iter().any(|(key, _)| key == TOKENS)
}

/// An adapter's own vocabulary and chat template take the place of the model's.
pub(super) fn take_tokenizer(adapter: &AdapterFile, model: &mut Metadata) {
    let own = &adapter.gguf().metadata;
    if own.iter().any(|(key, _)| key == TOKENS) {
        let keys: Vec<_> = model
            .iter()
            .map(|(key, _)| key.to_owned())
            .filter(|key| key.starts_with("tokenizer.") && !key.contains("chat_template"))
            .collect();
        keys.iter().for_each(|key| _ = model.remove(key));
    }
    own.iter()
        .filter(|(key, _)| key.starts_with("tokenizer."))
        .for_each(|(key, value)| _ = model.set(key, value.clone()));
}

/// A hash of every tensor, and of the metadata that is not a mere label. Stored outputs hold it, so it must not change.
pub(super) fn hash(file: &Gguf, pool: &Pool) -> String {
    let mut tensors: Vec<_> = file.tensors().iter().map(|tensor| (tensor, 0)).collect();
    tensors.sort_by_key(|(tensor, _)| &tensor.name);
    pool.for_each(&mut tensors, usize::MAX, |_, (tensor, hash)| *hash = xxh3_64(tensor.data()));
    let mut settings = Metadata::default();
    file.metadata
        .iter()
        .filter(|(key, _)| !key.starts_with("general.") && !key.starts_with("split."))
        .for_each(|(key, value)| _ = settings.set(key, value.clone()));
    let mut summary =
        gguf::Writer::new(Vec::new(), &settings, &[]).and_then(gguf::Writer::finish).expect("memory takes any write");
    summary.extend(tensors.iter().flat_map(|(tensor, hash)| tensor.name.bytes().chain(u64::to_le_bytes(*hash))));
    format!("{:016x}", xxh3_64(&summary))
}
