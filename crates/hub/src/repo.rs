//! One commit of a repository, and its files in the cache.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use files::{Audience, Ledger, WholeFile, folder_of};

use progress::{Observer, Progress, Task};

use crate::client::Client;
use crate::environment::{self, Patience, downloads};
use crate::repo_id::stays_inside;
use crate::request::{self, Failure};
use crate::{Error, RepoId, lock, own_cache};

/// How a run may use the hub and its files, and who hears of it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Access {
    /// Use only what is in the cache. `HF_HUB_OFFLINE` does the same.
    pub offline: bool,
    /// In place of `HF_TOKEN`.
    pub token: Option<String>,
    /// Hears of downloads, conversions and warnings.
    pub observer: Arc<dyn Observer>,
    /// Learns of each file that is read, so that no output replaces it.
    pub ledger: Ledger,
}

impl Default for Access {
    fn default() -> Self {
        Self { offline: false, token: None, observer: Arc::new(()), ledger: Ledger::default() }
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
    files: Vec<String>,
    /// Who may read what is downloaded.
    audience: Audience,
    _lock: Option<File>,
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
            audience: Audience::ANYONE,
            _lock: lock(&own_cache().join(id.folder_name()), &*access.observer),
        };
        repo.previous_commit = std::fs::read_to_string(repo.reference()).ok().map(|commit| commit.trim().into());
        if access.offline || environment::is_offline() {
            return repo.cached().ok_or_else(|| Error::Offline(id.to_string()));
        }
        let (for_client, token) = (id.clone(), access.token.clone());
        let listed = request::run(Box::new(()), Patience::for_metadata(), move |_| {
            let client = Client::new(&for_client, token.clone())?;
            Ok((client.listing()?, client))
        });
        match listed {
            Ok((info, client)) => {
                repo.client = Some(client);
                repo.audience = if info.private { Audience::OWNER } else { Audience::ANYONE };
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
        Ok(WholeFile::begin(&reference, Audience::ANYONE)?.fill(commit.as_bytes())?)
    }

    /// The folder that fetched files are in.
    pub fn snapshot(&self) -> PathBuf {
        downloads().join(self.id.folder_name()).join("snapshots").join(&self.commit)
    }

    /// The names of its files.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(String::as_str)
    }

    /// Whether it has a file of this name.
    pub fn has(&self, name: &str) -> bool {
        self.files().any(|file| file == name)
    }

    fn path_of(&self, name: &str) -> Result<PathBuf, Error> {
        if !stays_inside(name) {
            return Err(Error::Contents(format!("{} names the file {name:?}, which is outside its folder", self.id)));
        }
        Ok(self.snapshot().join(name))
    }

    fn failure(&self, name: &str, cause: Error) -> Error {
        Error::Fetch { what: format!("{name} of {}", self.id), cause: cause.into() }
    }

    /// Up to `length` bytes from the start of the file `name`, or `None` if the cache has the whole file.
    pub fn preview(&self, name: &str, length: u64) -> Result<Option<Vec<u8>>, Error> {
        if self.path_of(name)?.exists() {
            return Ok(None);
        }
        let file = name.to_owned();
        let start = self.client().and_then(|client| {
            request::run(Box::new(()), Patience::for_downloads(), move |_| client.start_of(&file, length))
        });
        start.map(Some).map_err(|error| self.failure(name, error))
    }

    /// The path of the file `name`, which is downloaded unless the cache has it.
    pub fn fetch(&self, name: &str) -> Result<PathBuf, Error> {
        let path = self.path_of(name)?;
        if !path.exists()
            && let Err(error) = self.download(name, &path)
        {
            if let Some(previous) = &self.previous_commit {
                // That copy is whole, so it stays the one to use offline.
                self.write_reference(previous)?;
            }
            return Err(self.failure(name, error));
        }
        self.write_reference(&self.commit)?;
        Ok(path)
    }

    /// Commits share the files that they have in common: each is stored once, under its hash, and linked to.
    fn download(&self, name: &str, path: &Path) -> Result<(), Error> {
        let (client, file, commit) = (self.client()?, name.to_owned(), self.commit.clone());
        let about = request::run(Box::new(()), Patience::for_metadata(), move |_| match client.about(&file)? {
            about if about.commit.as_ref().is_some_and(|current| *current != commit) => Err(Failure::Changed),
            about if !stays_inside(&about.etag) || about.etag.contains('/') => Err(Failure::Malformed),
            about => Ok(about),
        })?;
        if environment::is_on("HF_HUB_DISABLE_SYMLINKS") {
            return self.store(name, about.size, path);
        }
        let blob = downloads().join(self.id.folder_name()).join("blobs").join(&about.etag);
        if !blob.metadata().is_ok_and(|stored| about.size.is_none_or(|size| size == stored.len())) {
            self.store(name, about.size, &blob)?;
        }
        let up = "../".repeat(Path::new(name).components().count() + 1);
        let target = Path::new(&up).join("blobs").join(about.etag);
        link(&target, path).map_err(|cause| Error::Write { path: path.into(), cause })
    }

    fn store(&self, name: &str, size: Option<u64>, path: &Path) -> Result<(), Error> {
        let (client, file, path, audience) = (self.client()?, name.to_owned(), path.to_owned(), self.audience);
        request::run(self.progress_of(name), Patience::for_downloads(), move |watch| {
            std::fs::create_dir_all(folder_of(&path)).map_err(Failure::Disk)?;
            let mut out = WholeFile::begin(&path, audience)?;
            client.download(&file, size, &mut out, watch)?;
            Ok(out.finish()?)
        })
    }

    fn progress_of(&self, name: &str) -> Box<dyn Progress> {
        if environment::is_on("HF_HUB_DISABLE_PROGRESS_BARS") {
            return Box::new(());
        }
        self.observer.begin(Task::Download(name))
    }

    fn client(&self) -> Result<Client, Error> {
        self.client.clone().ok_or_else(|| Error::Request("it is not in the cache, and the hub is out of reach".into()))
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
