//! Loading an engine.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use decode::{Limits, PromptCacheFile};
use graph::{CacheType, Model, Options};
use hub::Access;
use serde_json::{Map, Value, json};

use crate::adapters::adapter::Adapter;
use crate::adapters::store::AdapterStore;
use crate::engine::Engine;
use crate::error::Error;
use crate::loading::hash::hash;
use crate::loading::loaded::{Capacity, Loaded};
use crate::loading::memory;
use crate::loading::saved_work::SavedWork;
use crate::loading::variant::{Variant, metadata_with};
use crate::rows::row::{AdapterChoice, Scaled};
use crate::running::placement::DeviceChoice;
use crate::running::startup::{Compute, EngineThread, Models, Started};
use crate::settings::layers::SettingLayers;
use crate::sources::model_file::ModelFile;

enum Source {
    Path(PathBuf),
    Opened(Box<ModelFile>),
}

/// Says what an [`Engine`] loads and how it runs. Only the adapters, the settings, the cache's types,
/// [`Builder::precise`] and a GPU can change a result.
#[must_use]
pub struct Builder {
    source: Source,
    access: Access,
    settings: SettingLayers,
    named_adapters: Vec<(String, PathBuf)>,
    default_adapters: Vec<Scaled<PathBuf>>,
    adapter_memory: Option<usize>,
    draft_model: Option<PathBuf>,
    records_hashes: bool,
    saved: SavedWork,
    compute: Compute,
}

impl Engine {
    /// Begins loading a GGUF file, or a folder that transformers saved.
    pub fn builder(model: impl AsRef<Path>) -> Builder {
        Builder::new(Source::Path(model.as_ref().into()))
    }

    /// The same, for a model from the hub or one whose metadata has been changed.
    pub fn builder_for(model: ModelFile) -> Builder {
        Builder::new(Source::Opened(model.into()))
    }
}

impl Builder {
    fn new(source: Source) -> Self {
        let mut limits = Limits::default();
        limits.requests = 32;
        limits.prompt_tokens_per_pass = 2048;
        let compute = Compute {
            threads: memory::default_threads(),
            rows_per_graph: Options::default().rows_per_graph,
            keep_cache: true,
            repacks: true,
            is_precise: false,
            cache_types: [None; 2],
            keep_windows: false,
            device: DeviceChoice::default(),
            gpu_layers: usize::MAX,
            limits,
            interrupt: Arc::default(),
        };
        Self {
            source,
            access: Access::default(),
            settings: SettingLayers::default(),
            named_adapters: Vec::new(),
            default_adapters: Vec::new(),
            adapter_memory: None,
            draft_model: None,
            records_hashes: false,
            saved: SavedWork::default(),
            compute,
        }
    }

    /// Loads an adapter for rows to choose by `name`, as [`Engine::load_adapter`] does.
    pub fn adapter(mut self, name: &str, path: impl AsRef<Path>) -> Self {
        self.named_adapters.push((name.into(), path.as_ref().into()));
        self
    }

    /// Adds an adapter for the rows that choose none. It stays loaded, outside the budget.
    pub fn default_adapter(mut self, path: impl AsRef<Path>, scale: f32) -> Self {
        self.default_adapters.push(Scaled { adapter: path.as_ref().into(), scale });
        self
    }

    /// The budget for all other adapters; by default, a quarter of the memory that is available.
    pub fn adapter_memory(mut self, bytes: usize) -> Self {
        self.adapter_memory = Some(bytes);
        self
    }

    /// What lies under each row's own settings.
    pub fn settings(mut self, settings: impl Into<SettingLayers>) -> Self {
        self.settings = settings.into();
        self
    }

    /// How the hub may be used, and who hears of notes and progress.
    pub fn access(mut self, access: Access) -> Self {
        self.access = access;
        self
    }

    /// A smaller model with the same vocabulary, to guess tokens with.
    pub fn draft_model(mut self, path: impl AsRef<Path>) -> Self {
        self.draft_model = Some(path.as_ref().into());
        self
    }

    /// Puts hashes of the model and the adapters in records, so that they say which weights made them.
    pub fn record_hashes(mut self) -> Self {
        self.records_hashes = true;
        self
    }

    /// Goes on from the prompts that a file holds, and saves new ones in it. A file that does not suit is not used, with
    /// a note. The first row's prompt is saved before its record comes, and the last's when the engine is dropped.
    pub fn prompt_cache(mut self, file: PromptCacheFile) -> Self {
        self.saved.prompt_cache = Some(file);
        self.compute.keep_windows = true;
        self
    }

    /// Has rows with the default adapters guess tokens from what earlier runs have left in a file. Unless that
    /// `is_read_only`, it is rewritten when the engine is dropped.
    pub fn guess_table(mut self, path: impl AsRef<Path>, is_read_only: bool) -> Self {
        self.saved.guess_table = Some((path.as_ref().into(), is_read_only));
        self
    }

    /// The threads to compute with; at most one for each usable core, which is the default but for a Mac's efficiency cores.
    pub fn threads(mut self, count: usize) -> Self {
        self.compute.threads = count.clamp(1, memory::cores());
        self
    }

    /// The most rows that run at once (32).
    pub fn parallel(mut self, rows: usize) -> Self {
        self.compute.limits.requests = rows;
        self
    }

    /// Makes it serve callers that must not hold each other up. Rows that are started together count as one caller's.
    /// Callers then share the places evenly, short rows go first, and a part of the memory is left for responses.
    pub fn shared(mut self) -> Self {
        self.compute.limits.is_shared = true;
        self
    }

    /// The most memory for the KV cache and the logits; by default, and at most, what is available.
    pub fn cache_memory(mut self, bytes: usize) -> Self {
        self.compute.limits.memory = bytes;
        self
    }

    /// The most tokens of prompts in one pass (2,048). With fewer, a long prompt holds up other rows for less time.
    pub fn prompt_tokens_per_pass(mut self, tokens: usize) -> Self {
        self.compute.limits.prompt_tokens_per_pass = tokens;
        self
    }

    /// The most tokens in one graph (512), which bounds the memory of intermediate results.
    pub fn tokens_per_graph(mut self, tokens: usize) -> Self {
        self.compute.rows_per_graph = tokens;
        self
    }

    /// Whether to keep keys and values. Without them, each token computes its whole sequence again.
    pub fn kv_cache(mut self, is_kept: bool) -> Self {
        self.compute.keep_cache = is_kept;
        self
    }

    /// The types of cached keys and values. `None` is F32 for an F32 file or a folder, and F16 otherwise.
    pub fn cache_types(mut self, keys: Option<CacheType>, values: Option<CacheType>) -> Self {
        self.compute.cache_types = [keys, values];
        self
    }

    /// Whether quantised weights are multiplied by activations of sixteen bits, instead of eight. That is closer to the
    /// unquantised model, and halves the speed of prompts. It cannot be combined with a GPU.
    pub fn precise(mut self, is_precise: bool) -> Self {
        self.compute.is_precise = is_precise;
        self
    }

    /// Whether a run that goes on for long copies the weights into a faster layout, if memory has room. Without that,
    /// processes share the pages of the model's file. It changes no result.
    pub fn repack(mut self, repacks: bool) -> Self {
        self.compute.repacks = repacks;
        self
    }

    /// Which GPU to use, and the most layers to run there. By default it is as many as fit on the first.
    pub fn gpu(mut self, device: DeviceChoice, layers: usize) -> Self {
        self.compute.device = device;
        self.compute.gpu_layers = layers;
        self
    }

    /// While `flag` is set, every row ends early with an error, between two operations of a pass.
    pub fn interrupt(mut self, flag: Arc<AtomicBool>) -> Self {
        self.compute.interrupt = flag;
        self
    }

    /// Loads the model and the adapters, and starts the engine's threads.
    pub fn load(mut self) -> Result<Engine, Error> {
        ggml::check_cpu().map_err(graph::Error::from)?;
        let file = match self.source {
            Source::Path(path) => ModelFile::open(&path, &self.access)?,
            Source::Opened(file) => *file,
        };
        let failure = |error: Error| Error::Model { name: file.name.clone(), cause: error.into() };
        let base = Arc::new(Variant::load(&file.gguf).map_err(failure)?);
        self.settings.read_model(&file.gguf.metadata).map_err(failure)?;
        let observer = self.access.observer.clone();
        for note in base.tokenizer.notes().iter().chain(base.model.notes()) {
            observer.note(&format!("note: {note}"));
        }
        let mut defaults = Vec::new();
        for Scaled { adapter: path, scale } in &self.default_adapters {
            defaults.push((Adapter::open(path, &file.gguf, &self.access)?, *scale));
        }
        let mut draft = None;
        if let Some(path) = self.draft_model {
            let loaded = load_draft(&path, &base, &self.access);
            draft = Some(loaded.map_err(|error| Error::DraftModel { path, cause: error.into() })?);
        }

        let mut compute = self.compute;
        let is_shared = compute.limits.is_shared;
        let mut available = memory::available(file.gguf.size());
        // The system can take a file's pages back, and a copy's it cannot.
        let copy_bytes = memory::of_repacking(&file.gguf);
        compute.repacks &= copy_bytes <= available / 4;
        available -= if compute.repacks { copy_bytes } else { 0 };
        let spare_memory = memory::share_of_caller(available);
        compute.limits.memory = compute.limits.memory.min(if is_shared { available - spare_memory } else { available });
        if file.is_from_folder {
            // As transformers runs it in float32.
            compute.cache_types = compute.cache_types.map(|chosen| chosen.or(Some(CacheType::F32)));
        }
        let threads = compute.threads;
        let parallel = compute.limits.requests;
        let models = Models { main: base.model.clone(), draft, tokenizer: base.tokenizer.clone() };
        let EngineThread { commands, handle, started } = compute.spawn(models, observer)?;

        let mut description = describe(&file, &started);
        if self.records_hashes {
            let files: Vec<_> = defaults.iter().map(|(adapter, _)| adapter.file()).collect();
            let metadata = metadata_with(&file.gguf.metadata, &files);
            description.insert("model_hash".into(), hash(&file.gguf, &metadata, threads)?.into());
        }
        let choice = |(adapter, scale): (Adapter, f32)| AdapterChoice { adapter: adapter.into(), scale };
        let mut loaded = Loaded {
            file: file.gguf.into(),
            base,
            access: self.access,
            settings: self.settings,
            store: Mutex::new(AdapterStore::new(self.adapter_memory.unwrap_or(started.memory / 4))),
            default_adapters: defaults.into_iter().map(choice).collect(),
            description,
            records_hashes: self.records_hashes,
            has_prompt_cache: self.saved.prompt_cache.is_some(),
            capacity: Capacity {
                memory: if is_shared { decode::ordinary_share(started.memory) } else { started.memory },
                bytes_per_token: started.bytes_per_token,
                is_shared,
            },
            spare_memory,
            parallel,
            load_time: Duration::ZERO,
        };
        let default_variant = loaded.choose(None)?.variant;
        self.saved.open(&loaded, started.can_save, threads, &commands)?;
        loaded.load_time = file.opened_at.elapsed();
        let engine = Engine::new(loaded, default_variant, commands, handle);
        for (name, path) in &self.named_adapters {
            engine.load_adapter(name, path)?;
        }
        Ok(engine)
    }
}

/// What a record's settings say of the model.
fn describe(file: &ModelFile, started: &Started) -> Map<String, Value> {
    let [keys, values] = started.cache_types.map(|precision| format!("{precision:?}").to_lowercase());
    let entries = [
        ("model", json!(file.name)),
        ("override_kv", json!(file.overrides)),
        ("cache_type_k", json!(keys)),
        ("cache_type_v", json!(values)),
        ("precise", json!(started.is_precise)),
        ("arithmetic", json!(kernels::ARITHMETIC_VERSION)),
        ("device", json!(started.device)),
        ("n_gpu_layers", json!(started.gpu_layers)),
    ];
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

fn load_draft(path: &Path, main: &Variant, access: &Access) -> Result<Arc<Model>, Error> {
    let draft = Variant::load(&ModelFile::open_local(path, access)?)?;
    let size = draft.tokenizer.size().max(main.tokenizer.size()) as u32;
    if let Some(token) = (0..size).find(|&token| draft.tokenizer.bytes(token) != main.tokenizer.bytes(token)) {
        let [its, ours] = [&draft, main].map(|variant| variant.tokenizer.piece(token).unwrap_or("absent"));
        let difference = format!("token {token} is {its:?} there and {ours:?} here");
        return Err(Error::Input(format!("its vocabulary differs from the model's: {difference}")));
    }
    if draft.model.has_encoder() != main.model.has_encoder() {
        return Err(Error::Input("only one of the two models has an encoder".into()));
    }
    Ok(draft.model)
}
