//! One commit of a repository, and its files in the cache.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cache::downloads;
use crate::client::Client;
use crate::repo_id::stays_inside;
use crate::request::{self, Failure, Watch};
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
    client: Option<Client>,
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
        repo.client = Some(Client::new(id, access.token.clone()));
        match repo.call("listing", |client, _| client.listing()) {
            Ok(info) => {
                let commit = info.sha.filter(|sha| stays_inside(sha) && !sha.contains('/'));
                repo.commit = commit.ok_or_else(|| Error::Request("the hub named no commit".into()))?;
                repo.files = info.siblings.into_iter().map(|file| file.rfilename).collect();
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
        downloads().join(self.id.folder_name()).join("refs").join(&self.id.revision)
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
        downloads().join(self.id.folder_name()).join("snapshots").join(&self.commit)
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
        let path = self.snapshot().join(name);
        if !path.exists()
            && let Err(error) = self.download(name)
        {
            if let Some(previous) = &self.previous_commit {
                // That copy is whole, so it stays the one to use offline.
                self.write_reference(previous)?;
            }
            return Err(Error::Fetch { what: format!("{name} of {}", self.id), cause: error.into() });
        }
        self.write_reference(&self.commit)?;
        Ok(path)
    }

    /// Commits share the files that they have in common: each is stored once, under its hash, and linked to.
    fn download(&self, name: &str) -> Result<(), Error> {
        let file = name.to_owned();
        let commit = self.commit.clone();
        let blobs = downloads().join(self.id.folder_name()).join("blobs");
        let etag = self.call(name, move |client, watch| {
            let about = client.about(&file)?;
            if about.commit.is_some_and(|current| current != commit) {
                return Err(Failure::Changed);
            }
            if !stays_inside(&about.etag) || about.etag.contains('/') {
                return Err(Failure::Malformed);
            }
            let blob = blobs.join(&about.etag);
            if !blob.metadata().is_ok_and(|stored| about.size.is_none_or(|size| size == stored.len())) {
                std::fs::create_dir_all(&blobs).map_err(Failure::Disk)?;
                write_atomically(&blob, |out| client.download(&file, about.size, out, watch))?;
            }
            Ok(about.etag)
        })?;
        let path = self.snapshot().join(name);
        let up = "../".repeat(Path::new(name).components().count() + 1);
        link(&Path::new(&up).join("blobs").join(etag), &path).map_err(|cause| Error::Write { path, cause })
    }

    fn call<T: Send + 'static>(
        &self,
        label: &str,
        request: impl Fn(&Client, &Watch) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(client) = self.client.clone() else {
            return Err(Error::Request("it is not in the cache, and the hub is out of reach".into()));
        };
        request::run(self.observer.begin(Task::Download(label)), move |watch| request(&client, watch))
    }
}

/// Makes `path` lead to `target`, which is relative to its folder.
fn link(target: &Path, path: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder_of(path))?;
    if path.is_symlink() {
        std::fs::remove_file(path)?;
    }
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, path);
    // Windows lets only administrators and developers make symbolic links.
    #[cfg(not(unix))]
    std::fs::hard_link(folder_of(path).join(target), path)
}
