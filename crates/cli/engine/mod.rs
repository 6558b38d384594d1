//! A loaded model with its tokenizer and adapters, ready to turn rows into requests.

mod adapters;
mod devices;
mod prepare;
mod replay;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use decode::Scheduler;
use gguf::Gguf;
use graph::{Isa, Model, Options, Pool, Session};
use serde_json::{Map, Value, json};
use text::Tokenizer;

use self::adapters::AdapterStore;
use self::devices::Placement;
pub use self::devices::list_devices;
pub use self::prepare::Prepared;
use crate::args::ModelArgs;
use crate::settings::Resolver;
use crate::{memory, signals, sources};

pub struct Engine {
    pub scheduler: Scheduler,
    pub tokenizer: Arc<Tokenizer>,
    pub model: Arc<Model>,
    pub resolver: Resolver,
    pub adapters: AdapterStore,
    pub pool: Rc<Pool>,
    /// Bytes that the cache and the logits may take.
    pub memory: usize,
    pub bytes_per_token: usize,
    pub load_time: Duration,
    pub file: Rc<Gguf>,
    /// What a record's settings say of the model.
    description: Map<String, Value>,
    compiled: prepare::Compiled,
}

impl Engine {
    pub fn load(args: &ModelArgs, resolver: Resolver) -> Result<Self> {
        let (began, loras, rope) = (Instant::now(), args.loras()?, args.rope.overrides()?);
        let mut file = args.source.open()?;
        let failure = || args.source.failure();
        if file.metadata.get("general.type").with_context(failure)? == Some("adapter") {
            return Err(graph::Error::AdapterAsModel).with_context(failure);
        }
        let opened = AdapterStore::open(&loras, &file, &args.source.access())?;
        let mut overrides = args.source.override_kv.clone();
        let architecture = file.metadata.require::<&str>("general.architecture").with_context(failure)?.to_owned();
        for (key, value) in rope {
            if architecture == "t5" {
                return Err(crate::exit::usage(
                    "T5 has no rotary embeddings, so the --rope and --yarn flags do not apply",
                ));
            }
            overrides.push(format!("{architecture}.{key}={value}"));
            file.metadata.set(format!("{architecture}.{key}"), value);
        }
        args.rope
            .check_they_apply(file.metadata.get(&format!("{architecture}.rope.scaling.type")).with_context(failure)?)?;
        opened.iter().for_each(|adapter| adapters::take_tokenizer(adapter, &mut file.metadata));
        let (model, tokenizer) = load_parts(&file, &opened.iter().collect::<Vec<_>>()).with_context(failure)?;
        show_notes(&tokenizer.notes());
        show_notes(model.notes());

        let pool = Rc::new(Pool::new(threads(args.threads), Isa::best()).context("threads cannot be started")?);
        let mut placement = Placement::new(args)?;
        let mut session = |model: &Arc<Model>, whose| {
            let mut options = Options::default();
            options.rows_per_graph = args.ubatch_size.min(args.batch_size) as usize;
            options.keep_cache = !args.no_kv_cache;
            options.precisions = args.precisions();
            options.offload = placement.place(model, whose);
            options.interrupt = signals::interrupt_flag();
            anyhow::Ok(Session::new(model.clone(), pool.clone(), options)?)
        };
        let mut scheduler = Scheduler::new(session(&model, "the model's")?, tokenizer.clone());
        let precisions = scheduler.session().precisions();
        let mut bytes_per_token = model.cache_bytes_per_token(precisions);
        if let Some(path) = &args.model_draft {
            let draft = load_draft(path, &model, &tokenizer)
                .with_context(|| format!("the draft model {} cannot be used", path.display()))?;
            let session = session(&draft, "the draft model's")?;
            bytes_per_token += draft.cache_bytes_per_token(session.precisions());
            scheduler.set_draft_model(session);
        }

        let [keys, values] = precisions.map(|precision| format!("{precision:?}").to_lowercase());
        let offload = scheduler.session().offload();
        let description = [
            ("model", json!(args.source.name()?)),
            ("override_kv", json!(overrides)),
            ("cache_type_k", json!(keys)),
            ("cache_type_v", json!(values)),
            ("device", json!(offload.map_or("none".into(), |offload| offload.device.name()))),
            ("n_gpu_layers", json!(offload.map_or(0, |offload| offload.layers))),
        ];
        let memory = memory::available(file.size()).min(placement.cache_bytes());
        let file = Rc::new(file);
        Ok(Self {
            resolver: resolver.for_model(&file.metadata).with_context(failure)?,
            adapters: AdapterStore::new(model.clone(), file.clone(), args.source.access(), loras, opened, memory / 4)?,
            description: description.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            memory,
            compiled: prepare::Compiled::default(),
            load_time: began.elapsed(),
            scheduler,
            tokenizer,
            model,
            pool,
            bytes_per_token,
            file,
        })
    }

    /// Puts hashes of the model and the adapters in the records to come, so that they say which weights made them.
    pub fn record_hashes(&mut self) {
        self.description.insert("model_hash".into(), adapters::hash(&self.file, &self.pool).into());
        self.adapters.hash_with = Some(self.pool.clone());
    }
}

fn load_parts(file: &Gguf, adapters: &[&graph::AdapterFile]) -> Result<(Arc<Model>, Arc<Tokenizer>)> {
    let (model, tokenizer) = (Model::load(file, adapters)?, Tokenizer::load(&file.metadata)?);
    if tokenizer.size() > model.vocabulary_size() {
        bail!("its vocabulary has {} tokens, but its embeddings only {}", tokenizer.size(), model.vocabulary_size());
    }
    Ok((model.into(), tokenizer.into()))
}

pub fn show_notes(notes: &[String]) {
    for note in notes {
        note!("note: {note}");
    }
}

fn load_draft(path: &std::path::Path, main: &Model, main_tokenizer: &Tokenizer) -> Result<Arc<Model>> {
    let (draft, tokenizer) = load_parts(&Gguf::open(&sources::local_model(path)?)?, &[])?;
    let size = tokenizer.size().max(main_tokenizer.size()) as u32;
    if let Some(token) = (0..size).find(|&token| tokenizer.bytes(token) != main_tokenizer.bytes(token)) {
        let [its, ours] = [&tokenizer, main_tokenizer].map(|tokenizer| tokenizer.piece(token).unwrap_or("absent"));
        bail!("its vocabulary differs from the model's: token {token} is {its:?} there and {ours:?} here");
    }
    if draft.decoder_start().is_some() != main.decoder_start().is_some() {
        bail!("only one of the two models has an encoder");
    }
    Ok(draft)
}

fn threads(asked: i64) -> usize {
    let cores = sources::cores();
    match usize::try_from(asked) {
        Ok(0) | Err(_) => cores,
        Ok(asked) if asked > cores => {
            note!("note: -t {asked} is lowered to the {cores} usable cores");
            cores
        }
        Ok(asked) => asked,
    }
}
