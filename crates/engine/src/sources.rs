//! From what people name (a file, a folder, a hub id) to an open GGUF, converting where needed.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use convert::{Base, OutType, Plan};
use gguf::Gguf;
use graph::AdapterFile;
use hub::{Access, Progress, Repo, RepoId, Task};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, memory};

/// Raised when converting the same source would write something else, so that cached results are not reused.
const CONVERTER_VERSION: u32 = 2;
const INPUT_ENDINGS: [&str; 7] = ["json", "safetensors", "bin", "model", "spm", "txt", "jinja"];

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
        Self::find(path.display().to_string(), path.is_dir(), || local_model(path, access))
    }

    /// Fetches `OWNER/REPO[@REVISION][:TYPE]`: its GGUF `file`, or one of that type, or else its checkpoint converted.
    pub fn from_hub(name: &str, file: Option<&str>, access: &Access) -> Result<Self, Error> {
        Self::find(name.into(), false, || hub_model(name, file, access))
    }

    fn find(name: String, is_from_folder: bool, path: impl FnOnce() -> Result<PathBuf, Error>) -> Result<Self, Error> {
        let opened_at = Instant::now();
        match path().and_then(|path| Ok(Gguf::open(&path)?)) {
            Ok(gguf) => Ok(Self { name, gguf, overrides: Vec::new(), is_from_folder, opened_at }),
            Err(error) => Err(Error::Model { name, cause: error.into() }),
        }
    }
}

/// Writes a conversion on all cores, unless `progress` cancels it.
pub fn write_plan(plan: &Plan, out: &mut dyn Write, progress: &dyn Progress) -> Result<(), Error> {
    let total = Some(plan.bytes() as u64);
    let done = AtomicU64::new(0);
    let go_on = |bytes: usize| {
        progress.update(done.fetch_add(bytes as u64, Ordering::Relaxed) + bytes as u64, total);
        !progress.is_cancelled()
    };
    Ok(plan.write(out, memory::cores(), &go_on)?)
}

fn hub_model(name: &str, file: Option<&str>, access: &Access) -> Result<PathBuf, Error> {
    let (id, kind) = match name.split_once(':') {
        Some((id, kind)) => (id, Some(kind)),
        None => (name, None),
    };
    let Some(id) = RepoId::parse(id) else {
        return Err(Error::Argument(format!("{name:?} is not of the form OWNER/REPO[:TYPE]")));
    };
    let repo = Repo::open(&id, access)?;
    if let Some(file) = file {
        return Ok(repo.fetch_gguf(file)?);
    }
    match repo.choose_gguf(kind) {
        Ok(Some(file)) => return Ok(repo.fetch_gguf(file)?),
        Err(error) if !repo.has_checkpoint() => return Err(error.into()),
        _ => {}
    }
    let out_type = kind.unwrap_or("Q8_0").parse::<OutType>().map_err(|error| Error::Argument(error.to_string()))?;
    let converted = repo.path_for_derived(&format!("-{out_type}-v{CONVERTER_VERSION}.gguf"));
    if !converted.exists() {
        convert_model(&repo.fetch_checkpoint()?, id.name(), out_type, &converted, access)?;
    }
    Ok(converted)
}

/// The caller holds the lock of the folder of `output`.
fn convert_model(folder: &Path, name: &str, out_type: OutType, output: &Path, access: &Access) -> Result<(), Error> {
    refuse_adapter(folder)?;
    let plan = convert::plan_model(folder, name, out_type)?;
    access.observer.note(&format!("converting {name} once, to {}", output.display()));
    let progress = access.observer.begin(Task::Convert(name));
    hub::write_atomically(output, |out| write_plan(&plan, out, &*progress))
}

fn refuse_adapter(folder: &Path) -> Result<(), Error> {
    if folder.join("adapter_config.json").exists() && !folder.join("config.json").exists() {
        let problem = "this is a PEFT adapter, not a model; give it with --lora, and its base model with -m or -hf";
        return Err(Error::Input(problem.into()));
    }
    Ok(())
}

/// A folder is converted again when its files change.
pub(crate) fn local_model(path: &Path, access: &Access) -> Result<PathBuf, Error> {
    if !path.is_dir() {
        return Ok(path.into());
    }
    let folder = path.canonicalize()?;
    refuse_adapter(&folder)?;
    if !folder.join("config.json").exists() {
        let problem = "this is a folder without a config.json; give a GGUF file, or a folder that transformers saved";
        return Err(Error::Input(problem.into()));
    }
    let cache = hub::own_cache().join(format!("folder--{:016x}", xxh3_64(folder.as_os_str().as_encoded_bytes())));
    let converted = cache.join(format!("{:016x}-v{CONVERTER_VERSION}.gguf", stamp(&folder)?));
    let _lock = hub::lock(&cache, &*access.observer);
    for outdated in cache.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if outdated != converted && !outdated.ends_with("lock") {
            std::fs::remove_file(outdated)?;
        }
    }
    if !converted.exists() {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        convert_model(&folder, &name, OutType::Auto, &converted, access)?;
    }
    Ok(converted)
}

/// A hash of the names, sizes and times of the files that converting reads.
fn stamp(folder: &Path) -> Result<u64, Error> {
    let mut stamps = Vec::new();
    for path in folder.read_dir()?.flatten().map(|entry| entry.path()) {
        let is_input = path.extension().is_some_and(|ending| INPUT_ENDINGS.iter().any(|known| ending == *known));
        if is_input && let Ok(about) = path.metadata() {
            stamps.push(((about.len(), about.modified().ok()), path));
        }
    }
    stamps.sort();
    Ok(xxh3_64(format!("{stamps:?}").as_bytes()))
}

/// The hub id that `name` is, if it is no local path. What looks like a mistyped path is never sent to the hub.
pub fn as_hub_id(name: &Path) -> Option<RepoId> {
    let is_local =
        name.exists() || hub::folder_of(name).is_dir() || name.extension().is_some_and(|ending| ending == "gguf");
    RepoId::parse(name.to_str()?).filter(|_| !is_local)
}

/// Opens a GGUF adapter, or converts a PEFT folder or hub repository for `base`.
pub(crate) fn open_adapter(name: &Path, base: &Gguf, access: &Access) -> Result<AdapterFile, Error> {
    let path = match as_hub_id(name) {
        Some(id) => fetch_adapter(&id, access)?,
        None => name.into(),
    };
    if !path.is_dir() {
        return Ok(AdapterFile::new(Gguf::open(&path)?)?);
    }
    let plan = convert::plan_adapter(&path, Base::Gguf(base), OutType::Auto)?;
    let file = tempfile::tempfile()?;
    write_plan(&plan, &mut BufWriter::new(&file), &*access.observer.begin(Task::Convert("the adapter")))?;
    Ok(AdapterFile::new(Gguf::from_file(&file)?)?)
}

fn fetch_adapter(id: &RepoId, access: &Access) -> Result<PathBuf, Error> {
    let repo = Repo::open(id, access).map_err(|error| {
        Error::Input(format!("there is no such file or folder, so it was looked for on the hub: {error}"))
    })?;
    if repo.has("adapter_config.json") {
        return Ok(repo.fetch_checkpoint()?);
    }
    match repo.choose_gguf(None)? {
        Some(file) => Ok(repo.fetch_gguf(file)?),
        None => Err(Error::Input("the repository has neither adapter_config.json nor a GGUF file".into())),
    }
}
