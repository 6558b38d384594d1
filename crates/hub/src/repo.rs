//! One commit of a repository, and its files in the cache.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use hf_hub::{HFClient, HFClientSync, HFError, HFRepositorySync, RepoTypeModel};

use crate::repo_id::stays_inside;
use crate::request::{self, Watch};
use crate::{Error, Observer, RepoId, Task, folder_of, lock, own_cache, write_atomically};

/// How the hub may be used, and who hears of it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Access {
    /// Use only what is in the cache. `HF_HUB_OFFLINE` does the same.
    pub offline: bool,
    /// In place of `HF_TOKEN`.
    pub token: Option<String>,
    /// Hears of downloads, conversions and warnings.
    pub observer: Arc<dyn Observer>,
}

impl Default for Access {
    fn default() -> Self {
        Self { offline: false, token: None, observer: Arc::new(()) }
    }
}

/// One commit of a repository. Other runs wait for this value to be dropped.
pub struct Repo {
    id: RepoId,
    /// `None` when offline.
    client: Option<HFClientSync>,
    observer: Arc<dyn Observer>,
    commit: String,
    /// What the revision stood for when it was last fetched.
    previous_commit: Option<String>,
    pub(crate) files: Vec<String>,
    _lock: Option<File>,
}

fn is_switched_off() -> bool {
    std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

impl Repo {
    /// Asks the hub what the revision is now. If the hub cannot be reached, the cached commit serves.
    pub fn open(id: &RepoId, access: &Access) -> Result<Self, Error> {
        let mut repo = Self {
            id: id.clone(),
            client: None,
            observer: access.observer.clone(),
            commit: String::new(),
            previous_commit: None,
            files: Vec::new(),
            _lock: lock(&own_cache().join(id.folder_name()), &*access.observer),
        };
        repo.previous_commit = std::fs::read_to_string(repo.reference()).ok().map(|commit| commit.trim().into());
        if access.offline || is_switched_off() {
            return repo.cached().ok_or_else(|| Error::Offline(id.to_string()));
        }
        let mut builder = HFClient::builder().retry_max_attempts(1);
        if let Some(token) = &access.token {
            builder = builder.token(token);
        }
        let cannot_start = |error| Error::Request(format!("the hub client cannot start; check HF_ENDPOINT: {error}"));
        repo.client = Some(builder.build_sync().map_err(cannot_start)?);

        let revision = id.revision.clone();
        match repo.call("listing", move |hub, _| hub.info().revision(revision.clone()).send()) {
            Ok(info) => {
                let commit = info.sha.filter(|sha| stays_inside(sha) && !sha.contains('/'));
                repo.commit = commit.ok_or_else(|| Error::Request("the hub named no commit".into()))?;
                repo.files = info.siblings.into_iter().flatten().map(|file| file.rfilename).collect();
                Ok(repo)
            }
            Err(error) => {
                let Some(repo) = repo.cached() else {
                    return Err(Error::Fetch { what: id.to_string(), cause: error.into() });
                };
                repo.observer.note(&format!("warning: using the cached copy of {id}, because the hub failed: {error}"));
                Ok(repo)
            }
        }
    }

    /// The commit that the cache has for the revision, if any.
    fn cached(mut self) -> Option<Self> {
        self.commit = self.previous_commit.clone().unwrap_or_else(|| self.id.revision.clone());
        self.client = None;
        let snapshot = self.snapshot();
        let mut folders = vec![snapshot.clone()];
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().ok()?.flatten().map(|entry| entry.path()) {
                if path.is_dir() {
                    folders.push(path);
                } else {
                    self.files.push(path.strip_prefix(&snapshot).ok()?.to_str()?.into());
                }
            }
        }
        Some(self)
    }

    /// Where to keep a file that was made from this commit, and whose name ends in `ending`.
    pub fn path_for_derived(&self, ending: &str) -> PathBuf {
        own_cache().join(self.id.folder_name()).join(format!("{}{ending}", self.commit))
    }

    /// The file that holds the commit which the revision stood for when it was last fetched.
    fn reference(&self) -> PathBuf {
        hf_hub::resolve_cache_dir().join(self.id.folder_name()).join("refs").join(&self.id.revision)
    }

    fn write_reference(&self, commit: &str) -> Result<(), Error> {
        let reference = self.reference();
        let is_known = std::fs::read_to_string(&reference).is_ok_and(|known| known.trim() == commit);
        if is_known || self.id.revision == commit {
            return Ok(());
        }
        let failure = |cause| Error::Write { path: reference.clone(), cause };
        std::fs::create_dir_all(folder_of(&reference)).map_err(failure)?;
        write_atomically(&reference, |out| out.write_all(commit.as_bytes()).map_err(failure))
    }

    /// The folder that fetched files are in.
    pub fn snapshot(&self) -> PathBuf {
        hf_hub::resolve_cache_dir().join(self.id.folder_name()).join("snapshots").join(&self.commit)
    }

    /// Whether it has a file of this name.
    pub fn has(&self, name: &str) -> bool {
        self.files.iter().any(|file| file == name)
    }

    /// The path of the file `name`, which is downloaded unless the cache has it.
    pub fn fetch(&self, name: &str) -> Result<PathBuf, Error> {
        if !stays_inside(name) {
            return Err(Error::Contents(format!("{} names the file {name:?}, which is outside its folder", self.id)));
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

    fn download(&self, name: &str) -> Result<PathBuf, Error> {
        let expected = self.snapshot().join(name);
        if expected.exists() {
            return Ok(expected);
        }
        let file = name.to_owned();
        let revision = self.id.revision.clone();
        let fetched = self.call(name, move |hub, watch| {
            let download = hub.download_file().filename(file.clone()).revision(revision.clone());
            let path = download.progress(watch.clone()).send()?;
            // The library keeps whatever body it got, even a short one or an error page.
            if let (Some(announced), Ok(about)) = (watch.announced_bytes(), path.metadata())
                && about.len() != announced
            {
                std::fs::remove_file(path.canonicalize()?)?;
                std::fs::remove_file(&path)?;
                return Err(HFError::Other("the download was cut off, or the hub sent an error in its place".into()));
            }
            Ok(path)
        });
        match fetched {
            Ok(path) if path == expected => Ok(path),
            Ok(_) => Err(Error::Request(format!("{} changed while it was being fetched; try again", self.id))),
            Err(error) => Err(Error::Fetch { what: format!("{name} of {}", self.id), cause: error.into() }),
        }
    }

    fn call<T: Send + 'static>(
        &self,
        label: &str,
        request: impl Fn(&HFRepositorySync<RepoTypeModel>, Watch) -> Result<T, HFError> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(client) = &self.client else {
            return Err(Error::Request("it is not in the cache, and the hub is out of reach".into()));
        };
        let hub = client.model(&self.id.owner, &self.id.name);
        request::run(self.observer.begin(Task::Download(label)), move |watch| request(&hub, watch))
    }
}
