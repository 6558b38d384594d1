//! Loads each adapter once, however many rows use it.

use std::collections::HashMap;
use std::path::PathBuf;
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

/// Each open adapter takes one of the process's memory mappings, of which there are 65,530 by default.
const MAX_FILES: usize = 16_384;
/// An adapter is bound at up to this many strengths at once. Binding it again is quick.
const STRENGTHS_KEPT: usize = 8;
const TOKENS: &str = "tokenizer.ggml.tokens";

struct Loaded {
    file: AdapterFile,
    /// By strength, oldest first.
    bound: Vec<(f32, Arc<Adapter>)>,
    hash: Option<String>,
    last_use: u64,
}

pub struct AdapterStore {
    model: Arc<Model>,
    base: Rc<Gguf>,
    access: Access,
    /// The command line's, which stay loaded.
    pub defaults: Vec<Lora>,
    loaded: HashMap<PathBuf, Loaded>,
    uses: u64,
    /// The bytes that the files of rows' adapters may take together.
    budget: usize,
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
        budget: usize,
    ) -> Result<Self> {
        let mut store = Self {
            model,
            base,
            access,
            defaults: defaults.clone(),
            loaded: HashMap::new(),
            uses: 0,
            budget,
            hash_with: None,
        };
        for (lora, file) in defaults.iter().zip(files) {
            store.add(lora, file)?;
        }
        Ok(store)
    }

    fn add(&mut self, lora: &Lora, file: AdapterFile) -> Result<()> {
        let adapter = bind(&self.model, &file, lora)?;
        let (name, tensors, matrices) = (lora.path.display(), adapter.tensor_count(), adapter.matrix_count());
        note!("adapter {name}: applied {tensors} tensors to {matrices} matrices, at scale {}", lora.scale);
        self.loaded
            .insert(lora.path.clone(), Loaded { file, bound: vec![(lora.scale, adapter)], hash: None, last_use: 0 });
        Ok(())
    }

    /// Closes rows' adapters, those unused for longest first, until `bytes` more fit in the budget.
    fn make_room(&mut self, bytes: usize) {
        let is_default = |path: &PathBuf| self.defaults.iter().any(|lora| lora.path == *path);
        let mut closable: Vec<_> = self.loaded.iter().filter(|(path, _)| !is_default(path)).collect();
        closable.sort_by_key(|(_, loaded)| std::cmp::Reverse(loaded.last_use));
        let mut total = bytes;
        let mut closed = Vec::new();
        for (index, (path, loaded)) in closable.into_iter().enumerate() {
            total += loaded.file.gguf().size();
            if total > self.budget || index >= MAX_FILES {
                closed.push(path.clone());
            }
        }
        for path in closed {
            self.loaded.remove(&path);
        }
    }

    /// The adapters for a row, and what its record says of them.
    pub fn get(&mut self, loras: Option<&[Lora]>) -> Result<(Adapters, Value)> {
        let loras = loras.unwrap_or(&self.defaults).to_vec();
        for default in &self.defaults {
            if changes_the_model(&self.loaded[&default.path].file) && loras.iter().all(|lora| lora.path != default.path)
            {
                bail!("the adapter {} changes the model itself, so no row can do without it", default.path.display());
            }
        }
        let (adapters, described): (Vec<_>, Vec<_>) =
            loras.iter().map(|lora| self.load(lora)).collect::<Result<_>>()?;
        Ok((adapters.into_iter().collect(), described.into()))
    }

    fn load(&mut self, lora: &Lora) -> Result<(Arc<Adapter>, Value)> {
        if !self.loaded.contains_key(&lora.path) {
            let file = sources::adapter(&lora.path, &self.base, &self.access)?;
            if changes_the_model(&file) {
                let name = lora.path.display();
                bail!("the adapter {name} replaces whole tensors or adds tokens, so it must be given with --lora");
            }
            self.make_room(file.gguf().size());
            self.add(lora, file)?;
        }
        let loaded = self.loaded.get_mut(&lora.path).expect("loaded above");
        self.uses += 1;
        loaded.last_use = self.uses;
        let known = loaded.bound.iter().find(|(scale, _)| *scale == lora.scale);
        let adapter = match known {
            Some((_, adapter)) => adapter.clone(),
            None => {
                let adapter = bind(&self.model, &loaded.file, lora)?;
                if loaded.bound.len() == STRENGTHS_KEPT {
                    loaded.bound.remove(0);
                }
                loaded.bound.push((lora.scale, adapter.clone()));
                adapter
            }
        };
        // Through text, so that 0.1 is not recorded as 0.10000000149.
        let mut described =
            json!({"path": lora.path.to_string_lossy(), "scale": lora.scale.to_string().parse::<f64>()?});
        if let Some(pool) = &self.hash_with {
            described["hash"] = loaded.hash.get_or_insert_with(|| hash(loaded.file.gguf(), pool)).as_str().into();
        }
        Ok((adapter, described))
    }
}

fn bind(model: &Model, file: &AdapterFile, lora: &Lora) -> Result<Arc<Adapter>> {
    let adapter = Adapter::load(model, file, lora.scale);
    Ok(adapter.with_context(|| format!("the adapter {} cannot be used", lora.path.display()))?.into())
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
