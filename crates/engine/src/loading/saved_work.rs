//! Opens the files that keep work from one process for the next.

use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use decode::PromptCacheFile;
use files::{Kind, Output};
use hub::Access;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Error;
use crate::loading::guess_table::{self, GuessTableFile};
use crate::loading::hash::hash;
use crate::loading::loaded::{Loaded, hash_of_adapters};
use crate::rows::row::AdapterRef;
use crate::running::worker::Command;

#[derive(Default)]
pub(crate) struct SavedWork {
    pub prompt_cache: Option<PromptCacheFile>,
    /// Its path, and whether it is only read.
    pub guess_table: Option<(PathBuf, bool)>,
}

/// Saved work changes no result, so a run goes on if it may not write it.
fn claim(path: &Path, kind: Kind, title: &str, access: &Access) -> Option<Output> {
    let claimed = access.ledger.claim_to_continue(path, kind);
    claimed.inspect_err(|error| access.observer.note(&format!("note: the {title} is not written: {error}"))).ok()
}

impl SavedWork {
    /// Tells the engine's thread what to read now, and what to write when it stops.
    pub fn open(
        self,
        loaded: &Loaded,
        can_save: bool,
        threads: usize,
        commands: &Sender<Command>,
    ) -> Result<(), Error> {
        let send = |command| commands.send(command).map_err(|_| Error::Stopped);
        let observer = loaded.access.observer.clone();
        match self.prompt_cache {
            Some(mut file) if can_save => {
                file.is_read_only =
                    file.is_read_only || claim(&file.path, Kind::PromptCache, "prompt cache", &loaded.access).is_none();
                let model = hash(&loaded.file, &loaded.file.metadata, threads)?;
                let observer = observer.clone();
                send(Command::Run(Box::new(move |scheduler, _| {
                    scheduler.set_prompt_cache(file, xxh3_64(model.as_bytes()), move |line| observer.note(line));
                })))?;
                send(Command::AtStop(Box::new(|scheduler, _| scheduler.flush_prompt_cache())))?;
            }
            Some(_) => {
                observer.note("note: the prompt cache is not used, because it needs a KV cache that is on the CPU")
            }
            None => {}
        }

        let Some((path, is_read_only)) = self.guess_table else { return Ok(()) };
        let chosen = loaded.choose(None)?;
        let model = &chosen.variant.model;
        let adapters = loaded.default_adapters.iter().filter_map(|choice| match &choice.adapter {
            AdapterRef::Opened(adapter) => Some((adapter, choice.scale)),
            AdapterRef::Named(_) => None,
        });
        // A table changes no result, so the model's shape is enough, and every quantisation of it can share one.
        let identity = json!({
            "version": guess_table::VERSION,
            "vocabulary": model.vocabulary_size(),
            "layers": model.layer_count(),
            "weights": loaded.file.tensors().iter().map(|tensor| tensor.shape.iter().product::<usize>()).sum::<usize>(),
            "adapters": hash_of_adapters(adapters)?,
        });
        let output = if is_read_only { None } else { claim(&path, Kind::GuessTable, "guess table", &loaded.access) };
        let mut file = GuessTableFile { path, output, identity };
        let table = file.read(model.vocabulary_size(), &*observer);
        send(Command::Run(Box::new(move |scheduler, _| scheduler.set_successors(&chosen.adapters, table))))?;
        send(Command::AtStop(Box::new(move |scheduler, _| {
            if let Some(table) = scheduler.take_successors() {
                file.write(&table, &*observer);
            }
        })))
    }
}
