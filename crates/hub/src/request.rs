//! One request to the hub: its retries, its progress, and giving up on one that stalls.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use progress::Progress;
use ureq::Body;
use ureq::http::Response;

use crate::Error;
use crate::environment::Patience;

const ATTEMPTS: u32 = 3;

/// Why one attempt failed. The server's own words are left out, because they may echo the token.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the hub answered {code}{}", advice(*code))]
    Status { code: u16, wait: Option<Duration> },
    #[error("the connection failed or was cut off: {0}")]
    Connection(#[from] ureq::Error),
    #[error("the hub's answer is malformed")]
    Malformed,
    #[error("no request can be made; check HF_ENDPOINT and HF_TOKEN")]
    Unsendable,
    #[error("the repository changed while it was being fetched; try again")]
    Changed,
    #[error("the cache cannot be written: {0}")]
    Disk(std::io::Error),
    #[error(transparent)]
    Store(#[from] files::Error),
    #[error("HF_OIDC_RESOURCE is set, and no token was given for it: {0}")]
    SignIn(Box<Failure>),
    #[error("set HF_OIDC_ID_TOKEN, or give a GitHub job the permission `id-token: write`")]
    NoIdentity,
}

pub(crate) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// `response`, unless it is an error.
pub(crate) fn checked(response: Response<Body>) -> Result<Response<Body>, Failure> {
    if response.status().as_u16() < 400 {
        return Ok(response);
    }
    let wait = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
    Err(Failure::Status { code: response.status().as_u16(), wait })
}

fn advice(code: u16) -> &'static str {
    match code {
        401 => ": check the name, or set HF_TOKEN if the repository is private or gated",
        403 => ": accept the model's terms, and set HF_TOKEN",
        404 => ", not found: check the name",
        429 => ", too many requests: try again later, or set HF_TOKEN",
        _ => "; try again later",
    }
}

impl Failure {
    /// `None` if trying again cannot help.
    fn pause_before_retry(&self, attempt: u32) -> Option<Duration> {
        match self {
            Self::Status { code: 429, wait: Some(wait) } => Some(Duration::from_secs(5).min(*wait)),
            Self::Status { code: 429 | 500.., .. } | Self::Connection(_) => Some(Duration::from_millis(400) * attempt),
            Self::SignIn(cause) => cause.pause_before_retry(attempt),
            _ => None,
        }
    }
}

/// Passes a download's progress on, and shows that the request is alive.
pub(crate) struct Watch {
    progress: Box<dyn Progress>,
    alive: mpsc::SyncSender<()>,
}

impl Watch {
    pub fn update(&self, done: u64, total: Option<u64>) {
        self.progress.update(done, total);
        self.beat();
    }

    fn beat(&self) {
        // One heartbeat that is waiting says as much as two.
        let _ = self.alive.try_send(());
    }
}

/// Runs a request on a thread of its own, so that a stall can be given up on, and retries what may pass.
pub(crate) fn run<T: Send + 'static>(
    progress: Box<dyn Progress>,
    patience: Patience,
    request: impl Fn(&Watch) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Error> {
    let (alive, heartbeats) = mpsc::sync_channel(1);
    let watch = Watch { progress, alive };
    let worker = std::thread::spawn(move || {
        let mut result = request(&watch);
        for attempt in 1..ATTEMPTS {
            let Some(pause) = result.as_ref().err().and_then(|failure| failure.pause_before_retry(attempt)) else {
                break;
            };
            watch.beat();
            std::thread::sleep(pause);
            result = request(&watch);
        }
        result
    });
    loop {
        match heartbeats.recv_timeout(patience.time) {
            Ok(()) => {}
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                let silence = format!("the hub sent nothing for {} s", patience.time.as_secs());
                return Err(Error::Request(format!("{silence}; try again, or raise {}", patience.variable)));
            }
        }
    }
    worker.join().unwrap_or(Err(Failure::Malformed)).map_err(|failure| Error::Request(failure.to_string()))
}
