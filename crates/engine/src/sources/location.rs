//! Where a model or an adapter is: on this machine, or on the hub.

use std::path::{Path, PathBuf};

use convert::{ADAPTER_WEIGHTS, MODEL_WEIGHTS, OLDER_TOKENIZER_FILES, SETTINGS_FILES};
use gguf::Gguf;
use hub::{Access, Repo, RepoId};

use crate::error::Error;

pub(super) const ADAPTER_CONFIG: &str = "adapter_config.json";
pub(super) const MODEL_CONFIG: &str = "config.json";

/// The hub id that `name` is, if it is no local path. What looks like a mistyped path is never sent to the hub.
pub fn as_hub_id(name: &Path) -> Option<RepoId> {
    as_model_id(name).filter(RepoId::has_owner)
}

/// The same for a model, which may have no owner.
pub(super) fn as_model_id(name: &Path) -> Option<RepoId> {
    let id = RepoId::parse(name.to_str()?)?;
    let is_in_a_folder = id.has_owner() && files::folder_of(name).is_dir();
    let is_local = name.exists() || is_in_a_folder || name.extension().is_some_and(|ending| ending == "gguf");
    (!is_local).then_some(id)
}

/// The files that are read for the model or the adapter at `path`, but for the later parts of a split file.
pub fn files_at(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() { convert::files_of(path) } else { vec![path.into()] }
}

pub(super) fn note_files_at(path: &Path, access: &Access) -> Result<(), Error> {
    Ok(files_at(path).iter().try_for_each(|file| access.ledger.note_input(file))?)
}

/// A GGUF file or a checkpoint, of which nothing has been read or fetched yet.
pub enum Location {
    /// A file or a folder.
    Local(PathBuf),
    /// A repository.
    Hub(Box<Repo>),
}

impl Location {
    /// Opens the GGUF file at `path`, whose parts are then among the run's inputs.
    pub fn open_gguf(path: &Path, access: &Access) -> Result<Gguf, Error> {
        let file = Gguf::open(path)?;
        file.paths().iter().try_for_each(|part| access.ledger.note_input(part))?;
        Ok(file)
    }

    /// What `name` stands for, as in `from_pretrained()`: a path if there is one, and else a hub id.
    pub fn find(name: &Path, access: &Access) -> Result<Self, Error> {
        match as_model_id(name) {
            Some(id) => Ok(Self::Hub(open_in_place_of_path(&id, access)?.into())),
            None => Ok(Self::Local(name.into())),
        }
    }

    /// Whether it is an adapter.
    pub fn is_adapter(&self) -> bool {
        match self {
            Self::Hub(repo) => repo.has(ADAPTER_CONFIG),
            Self::Local(path) if path.is_dir() => path.join(ADAPTER_CONFIG).exists(),
            Self::Local(path) => {
                Gguf::open(path).is_ok_and(|file| matches!(file.metadata.get("general.type"), Ok(Some("adapter"))))
            }
        }
    }

    /// Its path, where its configuration and its tokenizer are, if not its weights.
    pub fn fetch_settings(self, access: &Access) -> Result<PathBuf, Error> {
        self.fetch_with(fetch_settings, access)
    }

    /// Its path, where all of it is.
    pub fn fetch(self, access: &Access) -> Result<PathBuf, Error> {
        self.fetch_with(fetch_checkpoint, access)
    }

    fn fetch_with(self, fetch: fn(&Repo) -> Result<PathBuf, Error>, access: &Access) -> Result<PathBuf, Error> {
        let path = match self {
            Self::Local(path) => path,
            Self::Hub(repo) => fetch(&repo)?,
        };
        note_files_at(&path, access)?;
        Ok(path)
    }
}

pub(super) fn open_in_place_of_path(id: &RepoId, access: &Access) -> Result<Repo, Error> {
    Repo::open(id, access).map_err(|error| {
        Error::Input(format!("there is no such file or folder, so it was looked for on the hub: {error}"))
    })
}

pub(super) fn has_checkpoint(repo: &Repo) -> bool {
    repo.has(MODEL_CONFIG) && weight_files(repo).is_some()
}

fn fetch_settings(repo: &Repo) -> Result<PathBuf, Error> {
    let older = OLDER_TOKENIZER_FILES.into_iter().filter(|_| !repo.has("tokenizer.json"));
    for name in SETTINGS_FILES.into_iter().chain(older).filter(|name| repo.has(name)) {
        repo.fetch(name)?;
    }
    Ok(repo.snapshot())
}

/// Fetches what converting a model or an adapter needs, unless its configuration is refused, and gives its folder.
pub(super) fn fetch_checkpoint(repo: &Repo) -> Result<PathBuf, Error> {
    let Some(weights) = weight_files(repo) else {
        return Err(Error::Input("the repository has no GGUF, safetensors or PyTorch weights".into()));
    };
    if repo.has(ADAPTER_CONFIG) {
        repo.fetch(ADAPTER_CONFIG)?;
        convert::check_adapter_config(&repo.snapshot())?;
    } else {
        repo.fetch(MODEL_CONFIG)?;
        convert::check_model_config(&repo.snapshot())?;
    }
    fetch_settings(repo)?;
    let modules = convert::files_of_modules(&repo.snapshot());
    let has_safer = |name: &str| {
        name.strip_suffix("pytorch_model.bin").is_some_and(|at| repo.has(&format!("{at}model.safetensors")))
    };
    for name in modules.iter().map(String::as_str).filter(|name| repo.has(name) && !has_safer(name)).chain(weights) {
        repo.fetch(name)?;
    }
    Ok(repo.snapshot())
}

/// The first kind of weights that the repository has: one file, or shards and their index.
fn weight_files(repo: &Repo) -> Option<Vec<&str>> {
    for &name in ADAPTER_WEIGHTS.iter().chain(MODEL_WEIGHTS) {
        if repo.has(name) {
            return Some(vec![name]);
        }
        let (stem, ending) = name.split_once('.')?;
        // Most shards are called `model-00001-of-00002.safetensors`, and some `model.safetensors-00001-of-...`.
        let starts = [format!("{stem}-"), format!("{name}-")];
        let is_shard = |file: &str| {
            starts.iter().any(|start| file.starts_with(start)) && file.ends_with(ending) && !file.contains('/')
        };
        let index = format!("{name}.index.json");
        if repo.has(&index) {
            return Some(repo.files().filter(|file| is_shard(file) || *file == index).collect());
        }
    }
    None
}
