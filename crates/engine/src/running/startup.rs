//! Starts the engine's thread.

use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use decode::{Limits, Scheduler};
use graph::{CacheType, Isa, Model, Options, Pool, Session};
use progress::Observer;
use text::Tokenizer;

use crate::error::Error;
use crate::running::placement::DeviceChoice;
use crate::running::placement::Placement;
use crate::running::worker::{Command, Worker};

/// As much as a program's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// What the engine's thread needs to know to start.
pub(crate) struct Compute {
    pub threads: usize,
    pub rows_per_graph: usize,
    pub keep_cache: bool,
    pub repacks: bool,
    pub is_precise: bool,
    pub cache_types: [Option<CacheType>; 2],
    pub keep_windows: bool,
    pub device: DeviceChoice,
    pub gpu_layers: usize,
    pub limits: Limits,
    pub interrupt: Arc<AtomicBool>,
}

/// What the engine's thread knows once it has.
pub(crate) struct Started {
    pub is_precise: bool,
    pub cache_types: [CacheType; 2],
    pub can_save: bool,
    pub device: String,
    pub gpu_layers: usize,
    pub memory: usize,
    pub bytes_per_token: usize,
}

pub(crate) struct Models {
    pub main: Arc<Model>,
    pub draft: Option<Arc<Model>>,
    pub tokenizer: Arc<Tokenizer>,
}

pub(crate) struct EngineThread {
    pub commands: mpsc::Sender<Command>,
    pub handle: JoinHandle<()>,
    pub started: Started,
}

impl Compute {
    /// Starts the thread, and waits until it is ready for rows.
    pub fn spawn(self, models: Models, observer: Arc<dyn Observer>) -> Result<EngineThread, Error> {
        let (commands, inbox) = mpsc::channel();
        let (announce, announcement) = mpsc::channel();
        let handle = std::thread::Builder::new().name("runner-engine".into()).stack_size(STACK_BYTES).spawn(
            move || match self.start(models, observer) {
                Ok((worker, started)) => {
                    let _ = announce.send(Ok(started));
                    worker.run(&inbox);
                }
                Err(error) => _ = announce.send(Err(error)),
            },
        )?;
        let started = announcement.recv().map_err(|_| Error::Stopped)??;
        Ok(EngineThread { commands, handle, started })
    }

    /// Makes what cannot leave the engine's thread: the pool, the sessions and the scheduler.
    fn start(mut self, models: Models, observer: Arc<dyn Observer>) -> Result<(Worker, Started), Error> {
        let cannot_start = |error| Error::Input(format!("threads cannot be started: {error}"));
        let pool = Rc::new(
            Pool::new(self.threads, Isa::best())
                .map_err(cannot_start)?
                .precise(self.is_precise)
                .repacking(self.repacks),
        );
        let mut placement = Placement::new(&self.device, self.gpu_layers, &*observer)?;
        let mut new_session = |model: Arc<Model>, whose| {
            let mut options = Options::default();
            options.rows_per_graph = self.rows_per_graph;
            options.keep_cache = self.keep_cache;
            options.cache_types = self.cache_types;
            options.keep_windows = self.keep_windows;
            options.offload = placement.place(&model, whose, &*observer);
            options.interrupt = self.interrupt.clone();
            Session::new(model, pool.clone(), options)
        };
        let mut scheduler = Scheduler::new(new_session(models.main, "the model's")?, models.tokenizer);
        if let Some(draft) = models.draft {
            scheduler.set_draft_model(new_session(draft, "the draft model's")?);
        }
        self.limits.memory = self.limits.memory.min(placement.cache_bytes());
        scheduler.set_limits(self.limits);

        let offload = scheduler.session().offload();
        if self.is_precise && offload.is_some() {
            return Err(Error::Argument(
                "precise arithmetic is the CPU's alone; turn it off, or choose the device none".into(),
            ));
        }
        let started = Started {
            is_precise: self.is_precise,
            cache_types: scheduler.session().cache_types(),
            can_save: scheduler.session().can_save(),
            device: offload.map_or("none".into(), |offload| offload.device.name()),
            gpu_layers: offload.map_or(0, |offload| offload.layers),
            memory: self.limits.memory,
            bytes_per_token: scheduler.bytes_per_token(),
        };
        Ok((Worker::new(scheduler, pool, observer), started))
    }
}
