//! One request to the hub: its retries, its progress, and giving up on one that stalls.

use std::error::Error as _;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hf_hub::HFError;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};

use crate::{Error, Progress};

const ATTEMPTS: u32 = 3;
const DEFAULT_STALL_SECONDS: u64 = 20;
/// Xet reports progress only for each large block that it has written, so it may be silent this many times as long.
const XET_PATIENCE: u32 = 30;

/// Runs a request on a thread of its own, so that a stall can be given up on, and retries what may pass.
pub(crate) fn run<T: Send + 'static>(
    progress: Box<dyn Progress>,
    request: impl Fn(Watch) -> Result<T, HFError> + Send + 'static,
) -> Result<T, Error> {
    let seconds = std::env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
    let seconds = seconds.unwrap_or(DEFAULT_STALL_SECONDS);
    let patience = Duration::from_secs(seconds);
    let (watch, heartbeats) = Watch::new(progress, patience);
    let worker = std::thread::spawn(move || {
        let mut result = request(watch.clone());
        for attempt in 1..ATTEMPTS {
            let Some(pause) = result.as_ref().err().and_then(|error| pause_before_retry(error, attempt)) else { break };
            watch.beat();
            std::thread::sleep(pause);
            result = request(watch.clone());
        }
        result
    });
    loop {
        match heartbeats.recv_timeout(patience) {
            Ok(()) => {}
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                let advice = "try again, or raise HF_HUB_DOWNLOAD_TIMEOUT";
                return Err(Error::Request(format!("the hub sent nothing for {seconds} s; {advice}")));
            }
        }
    }
    match worker.join() {
        Ok(result) => result.map_err(|error| Error::Request(explain(error))),
        Err(_) => Err(Error::Request("the hub's answer is malformed".into())),
    }
}

/// `None` if trying again cannot help.
fn pause_before_retry(error: &HFError, attempt: u32) -> Option<Duration> {
    match error {
        HFError::RateLimited { retry_after: Some(pause), .. } => Some(Duration::from_secs(5).min(*pause)),
        HFError::Http { context } if context.status.is_client_error() => None,
        HFError::Http { .. } | HFError::Request { .. } | HFError::RateLimited { .. } => {
            Some(Duration::from_millis(400) * attempt)
        }
        HFError::CacheLockTimeout { .. } | HFError::Other(_) => Some(Duration::ZERO),
        _ => None,
    }
}

/// The server's own words are left out, because they may echo the token.
fn explain(error: HFError) -> String {
    match error {
        HFError::AuthRequired { .. } => {
            "the hub answered 401: check the name, or set HF_TOKEN if the repository is private or gated".into()
        }
        HFError::Forbidden { .. } => "the hub answered 403: accept the model's terms, and set HF_TOKEN".into(),
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } | HFError::EntryNotFound { .. } => {
            "the hub answered 404, not found: check the name".into()
        }
        HFError::RateLimited { .. } => {
            "the hub answered 429, too many requests: try again later, or set HF_TOKEN".into()
        }
        HFError::Http { context } | HFError::Conflict { context } => {
            format!("the hub answered {}; try again later", context.status)
        }
        HFError::Request { source, .. } => {
            let source = source.without_url();
            let causes = std::iter::successors(source.source(), |&cause| cause.source());
            let causes: String = causes.map(|cause| format!(": {cause}")).collect();
            format!("the connection failed or was cut off: {source}{causes}")
        }
        other => other.to_string(),
    }
}

/// Passes a download's progress on, and sends a heartbeat for as long as it is worth waiting for.
#[derive(Clone)]
pub(crate) struct Watch {
    progress: Arc<dyn Progress>,
    alive: mpsc::SyncSender<()>,
    transfer: Arc<Mutex<Transfer>>,
    xet_patience: Duration,
}

struct Transfer {
    done: u64,
    total: Option<u64>,
    last_moved: Instant,
}

impl Watch {
    fn new(progress: Box<dyn Progress>, patience: Duration) -> (Self, mpsc::Receiver<()>) {
        let (alive, heartbeats) = mpsc::sync_channel(1);
        let transfer = Arc::new(Mutex::new(Transfer { done: 0, total: None, last_moved: Instant::now() }));
        let xet_patience = patience.saturating_mul(XET_PATIENCE);
        (Self { progress: progress.into(), alive, transfer, xet_patience }, heartbeats)
    }

    /// The size that the hub gave for the file.
    pub fn announced_bytes(&self) -> Option<u64> {
        self.transfer.lock().unwrap_or_else(PoisonError::into_inner).total
    }

    fn beat(&self) {
        // One heartbeat that is waiting says as much as two.
        let _ = self.alive.try_send(());
    }
}

impl ProgressHandler for Watch {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let mut transfer = self.transfer.lock().unwrap_or_else(PoisonError::into_inner);
        let before = transfer.done;
        match event {
            DownloadEvent::Start { total_bytes: total @ 1.., .. } => transfer.total = Some(*total),
            DownloadEvent::Progress { files } => {
                transfer.done = files.last().map_or(before, |file| file.bytes_completed)
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => transfer.done = *bytes_completed,
            _ => {}
        }
        self.progress.update(transfer.done, transfer.total);
        let has_moved = transfer.done != before;
        if has_moved {
            transfer.last_moved = Instant::now();
        }
        // Only Xet sends these, ten times a second.
        let is_xet = matches!(event, DownloadEvent::AggregateProgress { .. });
        if has_moved || is_xet && transfer.last_moved.elapsed() < self.xet_patience {
            self.beat();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_xet_download_counts_as_alive_between_its_blocks_but_not_for_ever() {
        let waiting =
            DownloadEvent::AggregateProgress { bytes_completed: 0, total_bytes: 1 << 30, bytes_per_sec: None };
        for (patience, is_alive) in [(Duration::from_secs(20), true), (Duration::ZERO, false)] {
            let (watch, heartbeats) = Watch::new(Box::new(()), patience);
            watch.on_progress(&ProgressEvent::Download(waiting.clone()));
            assert_eq!(heartbeats.try_recv().is_ok(), is_alive);
        }
    }
}
