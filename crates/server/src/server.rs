//! Starting and stopping.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use engine::{Engine, Error, Observer, Purpose, Row};
use tokio::sync::{Notify, Semaphore};

use crate::budget::Budget;
use crate::lanes::{self, Lanes};
use crate::metrics::Metrics;
use crate::state::State;
use crate::{Options, adapter_routes, adapters, connections, routes};

const BACKLOG: i32 = 4096;
/// The bodies in memory may be as large as this many of the largest.
const LARGEST_BODIES: usize = 16;
/// Passes run on the engine's own threads, and other slow work in the lanes.
const CONNECTION_THREADS: usize = 2;
/// Compiling a deeply nested schema needs as much as a program's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// A server with its adapters loaded.
pub struct Server {
    listener: TcpListener,
    state: Arc<State>,
    stop: Arc<Notify>,
}

/// Makes a server take no more requests, and finish those that have begun.
pub struct Stopper {
    stop: Arc<Notify>,
}

impl Stopper {
    /// Any thread may call this, even before the server runs.
    pub fn stop(&self) {
        self.stop.notify_one();
    }
}

impl Server {
    /// Loads the adapters of `options` into `engine`, which should be [shared](engine::Builder::shared) and have no
    /// default ones. `observer` gets the log.
    pub fn new(
        listener: TcpListener,
        engine: Engine,
        mut options: Options,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, Error> {
        if options.aliases.is_empty() {
            return Err(Error::Argument("the base model needs a name".into()));
        }
        options.adapter_folder = options.adapter_folder.map(|folder| folder.canonicalize()).transpose()?;
        let state = State {
            // The other half is for the bodies, and for what the lanes make of them.
            memory: Budget::new(engine.spare_memory() / 2),
            engine,
            observer,
            is_on_loopback: listener.local_addr()?.ip().to_canonical().is_loopback(),
            started: std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
            changing_adapters: Default::default(),
            metrics: Metrics::new(),
            lanes: Lanes::new(),
            places: Budget::new(options.max_rows),
            body_bytes: Semaphore::new(
                options.max_body_bytes.saturating_mul(LARGEST_BODIES).min(Semaphore::MAX_PERMITS),
            )
            .into(),
            options,
        };
        for adapter in &state.options.adapters {
            if state.adapter(&adapter.name).is_some() {
                return Err(Error::Argument(format!("two adapters are called {:?}", adapter.name)));
            }
            adapter_routes::serve(&state, &adapter.name, &adapter.path.canonicalize().unwrap_or(adapter.path.clone()))?;
        }
        // A default that no request could use is an error now, and not in each of them.
        let mut trial = Row::text("a");
        trial.adapters = adapters::choose(&state, None, None).ok().map(|defaults| defaults.adapters);
        match state.engine.purpose_of(&trial) {
            Ok(Purpose::Generate) => _ = state.engine.prepare(trial.max_tokens(1))?,
            // An encoder without a head is served for its adapters' sake.
            Err(_) if state.engine.model_with(trial.adapters.as_deref())?.purpose().is_none() => {}
            _ => _ = state.engine.prepare(trial)?,
        }
        Ok(Self { listener, state: state.into(), stop: Arc::default() })
    }

    /// Where it listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// What ends [`Server::run`].
    pub fn stopper(&self) -> Stopper {
        Stopper { stop: self.stop.clone() }
    }

    /// Answers requests until it has been stopped, and the last one is answered.
    pub fn run(self) -> io::Result<()> {
        socket2::SockRef::from(&self.listener).listen(BACKLOG)?;
        self.listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(CONNECTION_THREADS)
            .max_blocking_threads(lanes::THREADS)
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let timeout = self.state.options.timeout;
            connections::serve(self.listener.try_into()?, routes::router(self.state), timeout, &self.stop).await;
            Ok(())
        })
    }
}
