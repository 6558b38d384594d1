//! Threads for work that would hold up connections. Each kind has its own, so quick work never waits for slow work.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::Semaphore;

use crate::refusal::Refusal;

const QUICK_THREADS: usize = 2;
const COMPILING_THREADS: usize = 2;
/// With one for large bodies and one for large responses.
pub(crate) const THREADS: usize = QUICK_THREADS + COMPILING_THREADS + 2;

/// Parsing and tokenizing a body can take a hundred times its size.
pub(crate) const LARGE_BODY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct Lane {
    threads: Arc<Semaphore>,
}

impl Lane {
    fn new(threads: usize) -> Self {
        Self { threads: Semaphore::new(threads).into() }
    }

    /// Runs `work` in its turn. If the client leaves before that, it is never done.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.threads.clone().acquire_owned().await;
        let work_in_turn = move || {
            let _turn = turn;
            work()
        };
        let bug = |error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("this is a bug in runner: {error}"));
        tokio::task::spawn_blocking(work_in_turn).await.map_err(bug)?
    }
}

pub(crate) struct Lanes {
    pub quick: Lane,
    /// For constraints, continuations and adapters, which can be slow however small the body is.
    pub compiling: Lane,
    large_bodies: Lane,
    pub large_responses: Lane,
}

impl Lanes {
    pub fn new() -> Self {
        Self {
            quick: Lane::new(QUICK_THREADS),
            compiling: Lane::new(COMPILING_THREADS),
            large_bodies: Lane::new(1),
            large_responses: Lane::new(1),
        }
    }

    /// Large bodies go one at a time, which bounds the memory that they take.
    pub fn for_body(&self, bytes: usize) -> &Lane {
        if bytes > LARGE_BODY_BYTES { &self.large_bodies } else { &self.quick }
    }
}
