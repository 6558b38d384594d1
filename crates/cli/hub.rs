//! Fetches from the Hugging Face hub into the cache that the Python client uses too.

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError, HFRepositorySync, RepoTypeModel};

use crate::{files, log};

const ATTEMPTS: u32 = 3;
const DEFAULT_STALL_SECONDS: u64 = 20;
/// Xet reports progress only for each large block that it has written, so it may be silent this many times as long.
const XET_PATIENCE: u32 = 30;

#[derive(Clone, Default)]
pub struct Access {
    pub offline: bool,
    pub token: Option<String>,
}

/// `OWNER/NAME`, with an optional `@REVISION`.
#[derive(Clone)]
pub struct RepoId {
    owner: String,
    name: String,
    revision: String,
}

fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && !name.contains('\\')
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

impl RepoId {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (owner, name) = id.split_once('/')?;
        let is_word = |word: &str| {
            !word.starts_with('.')
                && !word.is_empty()
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        (is_word(owner) && is_word(name) && stays_inside(revision)).then(|| Self {
            owner: owner.into(),
            name: name.into(),
            revision: revision.into(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn folder_name(&self) -> String {
        format!("models--{}--{}", self.owner, self.name)
    }
}

impl std::fmt::Display for RepoId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.owner, self.name)
    }
}

/// Where converted models are kept.
pub fn own_cache() -> PathBuf {
    hf_hub::hf_home().join("runner")
}

/// Makes `folder`, and waits until no other run is working in it. A cache that cannot be written needs no lock.
pub fn lock(folder: &Path) -> Option<File> {
    let file = std::fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock"))).ok()?;
    if file.try_lock().is_err() {
        note!("waiting for another run that is fetching or converting the same model");
        file.lock().ok()?;
    }
    Some(file)
}

/// One commit of a repository. Other runs wait for this value to be dropped.
pub struct Repo {
    id: RepoId,
    /// `None` when offline.
    client: Option<HFClientSync>,
    pub commit: String,
    /// What the revision stood for when it was last fetched.
    previous_commit: Option<String>,
    pub files: Vec<String>,
    pub own_folder: PathBuf,
    _lock: Option<File>,
}

impl Repo {
    /// Asks the hub what the revision is now. If the hub cannot be reached, the cached commit serves.
    pub fn open(id: &RepoId, access: &Access) -> Result<Self> {
        let own_folder = own_cache().join(id.folder_name());
        let mut repo = Self {
            id: id.clone(),
            client: None,
            commit: String::new(),
            previous_commit: None,
            files: Vec::new(),
            _lock: lock(&own_folder),
            own_folder,
        };
        repo.previous_commit = std::fs::read_to_string(repo.reference()).ok().map(|commit| commit.trim().into());
        let switched_off = std::env::var("HF_HUB_OFFLINE")
            .is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()));
        if access.offline || switched_off {
            return repo.cached().with_context(|| {
                format!("{id} is not in the cache, and HF_HUB_OFFLINE or --offline forbids fetching it")
            });
        }
        let builder = access.token.iter().fold(HFClient::builder(), |builder, token| builder.token(token));
        repo.client =
            Some(builder.retry_max_attempts(1).build_sync().context("the hub client cannot start; check HF_ENDPOINT")?);
        let revision = id.revision.clone();
        match repo.call("listing", move |hub, _| hub.info().revision(revision.clone()).send()) {
            Ok(info) => {
                repo.commit = info
                    .sha
                    .filter(|sha| stays_inside(sha) && !sha.contains('/'))
                    .context("the hub named no commit")?;
                repo.files = info.siblings.into_iter().flatten().map(|file| file.rfilename).collect();
                Ok(repo)
            }
            Err(error) => {
                let repo = repo.cached().with_context(|| format!("{id} cannot be fetched: {error:#}"))?;
                note!("warning: using the cached copy of {id}, because the hub failed: {error:#}");
                Ok(repo)
            }
        }
    }

    fn cached(mut self) -> Option<Self> {
        self.commit = self.previous_commit.clone().unwrap_or_else(|| self.id.revision.clone());
        self.client = None;
        let (snapshot, mut waiting) = (self.snapshot(), vec![self.snapshot()]);
        while let Some(folder) = waiting.pop() {
            for path in folder.read_dir().ok()?.flatten().map(|entry| entry.path()) {
                if path.is_dir() {
                    waiting.push(path)
                } else {
                    self.files.push(path.strip_prefix(&snapshot).ok()?.to_str()?.into())
                }
            }
        }
        Some(self)
    }

    /// The file that holds the commit which the revision stood for when it was last fetched.
    fn reference(&self) -> PathBuf {
        hf_hub::resolve_cache_dir().join(self.id.folder_name()).join("refs").join(&self.id.revision)
    }

    fn write_reference(&self, commit: &str) -> Result<()> {
        let reference = self.reference();
        let is_known = std::fs::read_to_string(&reference).is_ok_and(|known| known.trim() == commit);
        if is_known || self.id.revision == commit {
            return Ok(());
        }
        std::fs::create_dir_all(files::folder_of(&reference))?;
        files::write_atomically(&reference, |out| Ok(out.write_all(commit.as_bytes())?))
    }

    pub fn snapshot(&self) -> PathBuf {
        hf_hub::resolve_cache_dir().join(self.id.folder_name()).join("snapshots").join(&self.commit)
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.iter().any(|file| file == name)
    }

    pub fn fetch(&self, name: &str) -> Result<PathBuf> {
        if !stays_inside(name) {
            bail!("{} names the file {name:?}, which is outside its folder", self.id);
        }
        // With the old commit there, the library would ask whether that one's file has changed, and take "no" to mean
        // that the commit has not changed either.
        self.write_reference(&self.commit)?;
        let fetched = self.download(name);
        if fetched.is_err()
            && let Some(previous) = &self.previous_commit
        {
            // That copy is whole, so it stays the one to use offline.
            self.write_reference(previous)?;
        }
        fetched
    }

    fn download(&self, name: &str) -> Result<PathBuf> {
        let expected = self.snapshot().join(name);
        if !expected.exists() {
            let file = name.to_owned();
            let revision = self.id.revision.clone();
            let download = move |hub: &HFRepositorySync<_>, watch: Watch| {
                let path = hub
                    .download_file()
                    .filename(file.clone())
                    .revision(revision.clone())
                    .progress(watch.clone())
                    .send()?;
                // The library keeps whatever body it got, even a short one or an error page.
                if watch.bar.length().is_some_and(|length| path.metadata().is_ok_and(|about| about.len() != length)) {
                    path.canonicalize().and_then(std::fs::remove_file).and_then(|()| std::fs::remove_file(&path))?;
                    return Err(HFError::Other(
                        "the download was cut off, or the hub sent an error in its place".into(),
                    ));
                }
                Ok(path)
            };
            let path = self.call(name, download).with_context(|| format!("{name} of {} cannot be fetched", self.id))?;
            if path != expected {
                bail!("{} changed while it was being fetched; try again", self.id);
            }
        }
        Ok(expected)
    }

    /// Runs a request on a thread of its own, so that a stall can be given up on, and retries what may pass.
    fn call<T: Send + 'static>(
        &self,
        label: &str,
        request: impl Fn(&HFRepositorySync<RepoTypeModel>, Watch) -> Result<T, HFError> + Send + 'static,
    ) -> Result<T> {
        let hub = self
            .client
            .as_ref()
            .context("it is not in the cache, and the hub is out of reach")?
            .model(&self.id.owner, &self.id.name);
        let seconds = std::env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
        let patience = Duration::from_secs(seconds.unwrap_or(DEFAULT_STALL_SECONDS));
        let (watch, heartbeats) = Watch::new(log::bytes_bar(label.into(), None), patience);
        let worker = std::thread::spawn(move || {
            let mut result = request(&hub, watch.clone());
            for attempt in 1..ATTEMPTS {
                let wait = match &result {
                    Err(HFError::RateLimited { retry_after: Some(wait), .. }) => Duration::from_secs(5).min(*wait),
                    Err(HFError::Http { context }) if context.status.is_client_error() => break,
                    Err(HFError::Http { .. } | HFError::Request { .. } | HFError::RateLimited { .. }) => {
                        Duration::from_millis(400) * attempt
                    }
                    Err(HFError::CacheLockTimeout { .. } | HFError::Other(_)) => Duration::ZERO,
                    _ => break,
                };
                let _ = watch.alive.try_send(());
                std::thread::sleep(wait);
                result = request(&hub, watch.clone());
            }
            result
        });
        loop {
            match heartbeats.recv_timeout(patience) {
                Ok(()) => {}
                Err(RecvTimeoutError::Timeout) => {
                    bail!(
                        "the hub sent nothing for {} s; try again, or raise HF_HUB_DOWNLOAD_TIMEOUT",
                        patience.as_secs()
                    )
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return worker.join().map_err(|_| anyhow!("the hub's answer is malformed"))?.map_err(explain);
                }
            }
        }
    }
}

/// The server's own words are left out, because they may echo the token.
fn explain(error: HFError) -> anyhow::Error {
    match error {
        HFError::AuthRequired { .. } => {
            anyhow!("the hub answered 401: check the name, or set HF_TOKEN if the repository is private or gated")
        }
        HFError::Forbidden { .. } => anyhow!("the hub answered 403: accept the model's terms, and set HF_TOKEN"),
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } | HFError::EntryNotFound { .. } => {
            anyhow!("the hub answered 404, not found: check the name")
        }
        HFError::RateLimited { .. } => {
            anyhow!("the hub answered 429, too many requests: try again later, or set HF_TOKEN")
        }
        HFError::Http { context } | HFError::Conflict { context } => {
            anyhow!("the hub answered {}; try again later", context.status)
        }
        HFError::Request { source, .. } => {
            anyhow!(source.without_url()).context("the connection failed or was cut off")
        }
        other => other.into(),
    }
}

/// Shows a download's progress, and sends a heartbeat for as long as it is worth waiting for.
#[derive(Clone)]
struct Watch {
    bar: indicatif::ProgressBar,
    alive: mpsc::SyncSender<()>,
    last_progress: Arc<Mutex<Instant>>,
    xet_patience: Duration,
}

impl Watch {
    fn new(bar: indicatif::ProgressBar, patience: Duration) -> (Self, mpsc::Receiver<()>) {
        let (alive, heartbeats) = mpsc::sync_channel(1);
        let last_progress = Arc::new(Mutex::new(Instant::now()));
        (Self { bar, alive, last_progress, xet_patience: patience.saturating_mul(XET_PATIENCE) }, heartbeats)
    }
}

impl ProgressHandler for Watch {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let before = self.bar.position();
        match event {
            DownloadEvent::Start { total_bytes: total @ 1.., .. } => self.bar.set_length(*total),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.bar.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.bar.set_position(*bytes_completed),
            _ => {}
        }
        let Ok(mut last_progress) = self.last_progress.lock() else { return };
        let has_moved = self.bar.position() != before;
        if has_moved {
            *last_progress = Instant::now();
        }
        // Only Xet sends these, ten times a second.
        let is_xet = matches!(event, DownloadEvent::AggregateProgress { .. });
        if has_moved || is_xet && last_progress.elapsed() < self.xet_patience {
            let _ = self.alive.try_send(());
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
            let (watch, heartbeats) = Watch::new(indicatif::ProgressBar::hidden(), patience);
            watch.on_progress(&ProgressEvent::Download(waiting.clone()));
            assert_eq!(heartbeats.try_recv().is_ok(), is_alive);
        }
    }
}
