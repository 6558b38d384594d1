//! The handle to a loaded model.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use decode::{Scheduler, Scoring, Task};
use graph::{Model, Passage, Pool, Purpose, Token};
use serde_json::{Map, Value};
use text::Tokenizer;

use crate::adapters::adapter::Adapter;
use crate::adapters::store::NamedAdapter;
use crate::error::Error;
use crate::loading::loaded::Loaded;
use crate::loading::variant::{Variant, lock};
use crate::rows::estimate::Estimate;
use crate::rows::json_row::{meant_for_heads, mistyped};
use crate::rows::prepared::Prepared;
use crate::rows::record::Record;
use crate::rows::row::{AdapterChoice, AdapterRef, Row};
use crate::running::benchmark::{Speeds, Workload};
use crate::running::stream::{Event, Listener, Running, Stream};
use crate::running::worker::{Command, Recipient, Submission};
use crate::settings::layers::SettingLayers;
use crate::settings::list::{PartialSettings, Setting};

/// A loaded model with its adapters and settings. Clones share it, and any thread may use one.
///
/// Rows that run at the same time share their passes, and each gets the bits that it would get alone.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
}

struct Shared {
    loaded: Loaded,
    /// The model as the default adapters change it.
    default_variant: Arc<Variant>,
    commands: Sender<Command>,
    thread: Option<JoinHandle<()>>,
    rows_started: AtomicUsize,
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
        // A listener may hold the last handle, and a thread cannot wait for itself.
        if let Some(thread) = self.thread.take_if(|thread| thread.thread().id() != std::thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Engine {
    pub(crate) fn new(
        loaded: Loaded,
        default_variant: Arc<Variant>,
        commands: Sender<Command>,
        thread: JoinHandle<()>,
    ) -> Self {
        let shared = Shared { loaded, default_variant, commands, thread: Some(thread), rows_started: 0.into() };
        Self { shared: shared.into() }
    }

    /// Runs a row to its end.
    pub fn complete(&self, row: Row) -> Result<Record, Error> {
        self.finish(self.prepare(row)?)
    }

    /// Starts a row, and gives its text, its tokens and then its record as they come.
    pub fn submit(&self, row: Row) -> Result<Stream, Error> {
        Ok(self.stream(self.prepare(row)?))
    }

    /// Checks and tokenizes a row, on the caller's thread, so that a slow template or schema holds up no other row.
    pub fn prepare(&self, row: Row) -> Result<Prepared, Error> {
        self.shared.loaded.prepare(row)
    }

    /// What `row` would get.
    pub fn purpose_of(&self, row: &Row) -> Result<Purpose, Error> {
        let model = self.model_with(row.adapters.as_deref())?;
        self.shared.loaded.purpose(row, &self.settings().resolve(&row.settings)?, &model)
    }

    /// Makes the [`head_keys`](crate::JsonRow::head_keys) of `row` its settings, unless it generates text.
    pub fn settle(&self, row: &mut Row, head_keys: &Map<String, Value>) -> Result<(), Error> {
        let asks_for_embedding =
            |(key, value): (&String, &Value)| Setting::from_key(key) == Some(Setting::Embedding) && value == true;
        if head_keys.is_empty()
            || !head_keys.iter().any(asks_for_embedding) && matches!(self.purpose_of(row), Ok(Purpose::Generate))
        {
            return Ok(());
        }
        for (key, value) in head_keys {
            let meant = || mistyped(key, meant_for_heads(key).map_or("", Setting::name));
            row.settings.set(Setting::from_key(key).ok_or_else(meant)?, value)?;
            row.meta.shift_remove(key);
        }
        Ok(())
    }

    /// The tokens of a row's prompt, even if they would not fit in the context.
    pub fn prompt_tokens(&self, row: Row) -> Result<Vec<Token>, Error> {
        self.shared.loaded.prompt_tokens(row)
    }

    /// The same with those of its right `answer`, as training had them.
    pub fn passage(&self, row: Row, answer: Option<String>) -> Result<Passage, Error> {
        self.shared.loaded.passage(row, answer)
    }

    /// [`Engine::submit`] for a row that has been prepared.
    pub fn stream(&self, prepared: Prepared) -> Stream {
        let (sender, events) = mpsc::channel();
        // If the receiver is gone, the row is being cancelled.
        let listener: Listener = Box::new(move |event| _ = sender.send(event));
        Stream { events, _running: self.start(vec![(prepared, listener)]) }
    }

    /// Starts rows together, each with a listener for its events. Those that find no room wait for it, in order.
    #[must_use = "dropping the result cancels the rows"]
    pub fn start(&self, rows: Vec<(Prepared, Listener)>) -> Vec<Running> {
        let mut submissions = Vec::new();
        let mut running = Vec::new();
        for (prepared, listener) in rows {
            let id = self.shared.rows_started.fetch_add(1, Ordering::Relaxed);
            let engine = self.clone();
            running.push(Running { cancel: Box::new(move || engine.send(Command::Cancel(id))) });
            submissions.push(Submission { id, prepared, recipient: Recipient::new(listener, self.blank_record()) });
        }
        self.send(Command::Start(submissions));
        running
    }

    fn finish(&self, prepared: Prepared) -> Result<Record, Error> {
        match self.stream(prepared).last() {
            Some(Event::Done(record)) => record.into_result(),
            _ => Err(Error::Stopped),
        }
    }

    /// Feeds `tokens` after `prompt`, and gives what `read` makes of each token and the logits that come before it.
    ///
    /// `adapters` are as in a [`Row`]. `read` runs on the engine's thread.
    pub fn score<T: Send + 'static>(
        &self,
        adapters: Option<&[AdapterChoice]>,
        prompt: &[Token],
        tokens: &[Token],
        mut read: impl FnMut(Token, &[f32]) -> T + Send + 'static,
    ) -> Result<Vec<T>, Error> {
        let loaded = &self.shared.loaded;
        let chosen = loaded.choose(adapters)?;
        let (sender, results) = mpsc::channel();
        let observe = Arc::new(Mutex::new(move |token, logits: &[f32]| _ = sender.send(read(token, logits))));
        let mut request = chosen.request(prompt.into());
        request.task = Task::Score(Scoring { tokens: tokens.into(), observe });
        let bytes = (prompt.len() + tokens.len()) * loaded.capacity.bytes_per_token;
        let estimate = Estimate::of_memory(bytes + 3 * chosen.variant.model.snapshot_bytes());
        let tokenizer = chosen.variant.tokenizer.clone();
        self.finish(Prepared {
            record: self.blank_record(),
            request,
            tokenizer,
            estimate,
            thinks_before_constraint: false,
        })?;
        Ok(results.try_iter().collect())
    }

    /// Loads a GGUF adapter, a PEFT folder or a hub id for rows to choose by `name`, in place of any of that name.
    /// Rows that are running keep the adapters that they began with, even if the file is written over.
    pub fn load_adapter(&self, name: &str, path: impl AsRef<Path>) -> Result<(), Error> {
        let loaded = &self.shared.loaded;
        let adapter = Adapter::open_copy(path.as_ref(), &loaded.file, &loaded.access)?;
        loaded.choose(Some(&[AdapterChoice { adapter: adapter.clone().into(), scale: 1.0 }]))?;
        let displaced = lock(&loaded.store).name(name, adapter)?;
        self.forget(&displaced);
        Ok(())
    }

    /// The adapters that are loaded under a name now, in the order of their first loading. Rows that choose one of these
    /// keep it, whatever is loaded later.
    pub fn adapters(&self) -> Vec<NamedAdapter> {
        lock(&self.shared.loaded.store).all_named()
    }

    /// Unloads the adapter called `name`. Rows that are running with it finish first.
    pub fn unload_adapter(&self, name: &str) -> Result<(), Error> {
        let adapter = lock(&self.shared.loaded.store).remove(name)?;
        self.forget(&[adapter]);
        Ok(())
    }

    /// Opens an adapter without a name. It stays open for the next call while the budget has room for it.
    pub fn open_adapter(&self, path: impl AsRef<Path>) -> Result<Adapter, Error> {
        let path = path.as_ref();
        let loaded = &self.shared.loaded;
        for choice in &loaded.default_adapters {
            if let AdapterRef::Opened(adapter) = &choice.adapter
                && adapter.path() == path
            {
                return Ok(adapter.clone());
            }
        }
        if let Some(adapter) = lock(&loaded.store).cached(path) {
            return Ok(adapter);
        }
        let adapter = Adapter::open(path, &loaded.file, &loaded.access)?;
        let displaced = lock(&loaded.store).cache(adapter.clone());
        self.forget(&displaced);
        Ok(adapter)
    }

    /// Frees the cached tokens that would keep `adapters` in memory.
    fn forget(&self, adapters: &[Adapter]) {
        for binding in adapters.iter().flat_map(Adapter::bindings) {
            self.send(Command::Run(Box::new(move |scheduler, _| scheduler.forget(&binding))));
        }
    }

    /// The adapters of rows that choose none.
    pub fn default_adapters(&self) -> &[AdapterChoice] {
        &self.shared.loaded.default_adapters
    }

    /// The model of rows that choose no adapters.
    pub fn model(&self) -> &Model {
        &self.shared.default_variant.model
    }

    /// The model of rows that choose `adapters`, which may bring a head. `None` is the default adapters.
    pub fn model_with(&self, adapters: Option<&[AdapterChoice]>) -> Result<Arc<Model>, Error> {
        Ok(self.shared.loaded.choose(adapters)?.variant.model.clone())
    }

    /// What records call that model: its path, or its name on the hub.
    pub fn model_name(&self) -> &str {
        self.shared.loaded.description["model"].as_str().unwrap_or_default()
    }

    /// The tokenizer of rows that choose no adapters.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.shared.default_variant.tokenizer
    }

    /// The tokenizer of rows that choose `adapters`, which may bring their own.
    pub fn tokenizer_with(&self, adapters: &[AdapterChoice]) -> Result<Arc<Tokenizer>, Error> {
        Ok(self.shared.loaded.choose(Some(adapters))?.variant.tokenizer.clone())
    }

    /// The chat template of those rows, unless they give one themselves.
    pub fn chat_template_with(&self, adapters: &[AdapterChoice]) -> Result<Option<String>, Error> {
        let given = self.settings().resolve(&PartialSettings::default())?.chat_template;
        Ok(self.shared.loaded.choose(Some(adapters))?.variant.template_source(given.as_deref()).map(String::from))
    }

    /// What lies under each row's own settings.
    pub fn settings(&self) -> &SettingLayers {
        &self.shared.loaded.settings
    }

    /// Checks that a row with no settings of its own has a chat template that compiles.
    pub fn check_chat_template(&self) -> Result<(), Error> {
        let settings = self.settings().resolve(&PartialSettings::default())?;
        self.shared.default_variant.template(&settings).map(drop)
    }

    /// The most rows that run at once.
    pub fn parallel(&self) -> usize {
        self.shared.loaded.parallel
    }

    /// The bytes that a [shared](crate::Builder::shared) engine has left to its caller, for requests and responses.
    pub fn spare_memory(&self) -> usize {
        self.shared.loaded.spare_memory
    }

    /// The record of a row that never ran, for a front end to fill in with the reason.
    pub fn blank_record(&self) -> Record {
        Record::new(self.shared.loaded.load_time)
    }

    /// How many tokens the model has computed, the encoder's and wrong guesses included.
    pub fn tokens_computed(&self) -> Result<usize, Error> {
        self.ask(|scheduler, _| scheduler.session().rows_computed())
    }

    /// Times passes with the default adapters. Running rows wait meanwhile.
    pub fn benchmark(&self, workload: Workload) -> Result<Speeds, Error> {
        let chosen = self.shared.loaded.choose(None)?;
        let file = self.shared.loaded.file.clone();
        self.ask(move |scheduler, pool| workload.measure(scheduler.session(), pool, &file, &chosen))?
    }

    /// Has the engine's thread run `errand` between two passes, and waits for the result.
    fn ask<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Scheduler, &Pool) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, answer) = mpsc::channel();
        self.send(Command::Run(Box::new(move |scheduler, pool| _ = sender.send(errand(scheduler, pool)))));
        answer.recv().map_err(|_| Error::Stopped)
    }

    fn send(&self, command: Command) {
        // If the thread has stopped, dropping the command tells whoever waits for it.
        let _ = self.shared.commands.send(command);
    }
}
