//! A model's GGUF file, from a path, from the hub, or from an adapter that names it.

use std::path::Path;
use std::time::Instant;

use convert::OutType;
use gguf::Gguf;
use graph::Family;
use hub::{Access, Repo, RepoId};

use super::location::{Location, as_hub_id, as_model_id, has_checkpoint};
use super::{adapter_file, conversions};
use crate::error::Error;
use crate::message::Message;

/// A GGUF file names its architecture within this many bytes.
const PREVIEW_BYTES: u64 = 4096;

/// A model's GGUF file, open and not loaded yet.
pub struct ModelFile {
    /// What records and errors call it.
    pub name: String,
    /// Its metadata may be changed before it is loaded.
    pub gguf: Gguf,
    /// Those changes, as records list them under `override_kv`.
    pub overrides: Vec<String>,
    pub(crate) is_from_folder: bool,
    pub(crate) opened_at: Instant,
}

impl ModelFile {
    /// Opens a GGUF file, or a folder that transformers saved. A folder is converted without loss, into the cache.
    pub fn open(path: &Path, access: &Access) -> Result<Self, Error> {
        Self::find(path.display().to_string(), || Ok((Self::open_local(path, access)?, path.is_dir())))
    }

    /// Fetches `OWNER/REPO[@REVISION][:TYPE]`: its GGUF `file`, or one of that type, or else its checkpoint, which
    /// is converted without loss unless a type is named.
    /// A model that runner cannot run is refused before its weights are fetched.
    pub fn from_hub(name: &str, file: Option<&str>, access: &Access) -> Result<Self, Error> {
        Self::find(name.into(), || hub_model(name, file, check_architecture, access))
    }

    /// The same, but a GGUF file may be of any architecture.
    pub fn any_from_hub(name: &str, file: Option<&str>, access: &Access) -> Result<Self, Error> {
        Self::find(name.into(), || hub_model(name, file, |_, _| Ok(()), access))
    }

    /// Opens, without loss, the model that a PEFT folder or repository says that it was trained on.
    pub fn base_of(adapter: &Path, access: &Access) -> Result<Self, Error> {
        let failure = |error: Error| Error::Adapter { path: adapter.into(), cause: error.into() };
        let name = adapter_file::base_name(adapter, access).map_err(failure)?;
        access.observer.note(&format!("using the base model {name}, which {} names", adapter.display()));
        let path = Path::new(&name);
        let absent = |detail: String| {
            let problem = format!("its base model {name} is not on this machine{detail}");
            failure(Error::advising(problem, "give the model with {model} or {hf_repo}"))
        };
        let Some(id) = as_model_id(path) else {
            return if path.exists() { Self::open(path, access) } else { Err(absent(String::new())) };
        };
        let repo = Repo::open(&id, access).map_err(|error| absent(format!(", and {error}")))?;
        Self::find(name, || without_loss(repo, &id, access))
    }

    /// A file that is open already.
    pub fn of(name: &str, gguf: Gguf) -> Self {
        Self { name: name.into(), gguf, overrides: Vec::new(), is_from_folder: false, opened_at: Instant::now() }
    }

    fn find(name: String, open: impl FnOnce() -> Result<Opened, Error>) -> Result<Self, Error> {
        let opened_at = Instant::now();
        match open() {
            Ok((gguf, is_from_folder)) => Ok(Self { name, gguf, overrides: Vec::new(), is_from_folder, opened_at }),
            Err(error) => Err(Error::Model { name, cause: error.into() }),
        }
    }

    pub(crate) fn open_local(path: &Path, access: &Access) -> Result<Gguf, Error> {
        if as_hub_id(path).is_some() {
            let advice = Message::new("there is no such file or folder; for a model on the hub, write {hf_repo} ");
            return Err(Error::Refused(advice.and_plain(path.display())));
        }
        if !path.is_dir() {
            return Location::open_gguf(path, access);
        }
        let folder = path.canonicalize()?;
        conversions::of_folder(&folder, &folder.file_name().unwrap_or_default().to_string_lossy(), access)
    }
}

/// A file, and whether it is a checkpoint's conversion without loss.
type Opened = (Gguf, bool);

fn without_loss(repo: Repo, id: &RepoId, access: &Access) -> Result<Opened, Error> {
    Ok((conversions::of_folder(&Location::Hub(repo.into()).fetch(access)?, id.name(), access)?, true))
}

/// Refuses a repository's GGUF file before it is fetched.
type Check = fn(&Repo, &str) -> Result<(), Error>;

fn check_architecture(repo: &Repo, file: &str) -> Result<(), Error> {
    match repo.preview(file, PREVIEW_BYTES)?.and_then(|start| gguf::architecture_in(&start)) {
        Some(name) if Family::of_architecture(&name).is_none() => Err(Error::unknown_architecture(name)),
        _ => Ok(()),
    }
}

fn hub_model(name: &str, file: Option<&str>, check: Check, access: &Access) -> Result<Opened, Error> {
    let (id, kind) = name.split_once(':').map_or((name, None), |(id, kind)| (id, Some(kind)));
    let Some(id) = RepoId::parse(id) else {
        return Err(Error::Argument(format!("{name:?} is not of the form OWNER/REPO[:TYPE]")));
    };
    let repo = Repo::open(&id, access)?;
    let chosen = if file.is_some() { Ok(file) } else { repo.choose_gguf(kind) };
    match chosen {
        Ok(Some(file)) => {
            check(&repo, file)?;
            Ok((Location::open_gguf(&repo.fetch_gguf(file)?, access)?, false))
        }
        Err(error) if !has_checkpoint(&repo) => Err(error.into()),
        _ => {
            let Some(kind) = kind else { return without_loss(repo, &id, access) };
            let out_type = kind.parse::<OutType>().map_err(Error::Argument)?;
            if out_type.needs_data() {
                let problem = format!("the repository has no {out_type} file, and making one needs data");
                return Err(Error::advising(problem, "use `runner convert` with {calibration} or {imatrix}"));
            }
            Ok((conversions::of_repo(&repo, id.name(), out_type, access)?, false))
        }
    }
}
