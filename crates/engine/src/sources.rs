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
const ADAPTER_CONFIG: &str = "adapter_config.json";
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

    /// Opens, without loss, the model that a PEFT folder or repository says that it was trained on.
    pub fn base_of(adapter: &Path, access: &Access) -> Result<Self, Error> {
        let failure = |error: Error| Error::Adapter { path: adapter.into(), cause: error.into() };
        let name = base_name(adapter, access).map_err(failure)?;
        access.observer.note(&format!("using the base model {name}, which {} names", adapter.display()));
        let path = Path::new(&name);
        let Some(id) = as_hub_id(path) else {
            if !path.exists() {
                let problem = format!("its base model {name} is not on this machine; give the model with -m or -hf");
                return Err(failure(Error::Input(problem)));
            }
            return Self::open(path, access);
        };
        Self::find(name, true, || {
            let folder = Repo::open(&id, access)?.fetch_checkpoint()?;
            converted_folder(&folder, id.name(), access)
        })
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
    if folder.join(ADAPTER_CONFIG).exists() && !folder.join("config.json").exists() {
        let problem = "this is a PEFT adapter, not a model; give it with --lora";
        return Err(Error::Input(problem.into()));
    }
    Ok(())
}

pub(crate) fn local_model(path: &Path, access: &Access) -> Result<PathBuf, Error> {
    if as_hub_id(path).is_some() {
        let problem = format!("there is no such file or folder; for a model on the hub, write -hf {}", path.display());
        return Err(Error::Input(problem));
    }
    if !path.is_dir() {
        return Ok(path.into());
    }
    let folder = path.canonicalize()?;
    converted_folder(&folder, &folder.file_name().unwrap_or_default().to_string_lossy(), access)
}

/// A folder is converted again when its files change.
fn converted_folder(folder: &Path, name: &str, access: &Access) -> Result<PathBuf, Error> {
    refuse_adapter(folder)?;
    if !folder.join("config.json").exists() {
        let problem = "this is a folder without a config.json; give a GGUF file, or a folder that transformers saved";
        return Err(Error::Input(problem.into()));
    }
    let cache = hub::own_cache().join(format!("folder--{:016x}", xxh3_64(folder.as_os_str().as_encoded_bytes())));
    let converted = cache.join(format!("{:016x}-v{CONVERTER_VERSION}.gguf", stamp(folder)?));
    let _lock = hub::lock(&cache, &*access.observer);
    for outdated in cache.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if outdated != converted && !outdated.ends_with("lock") {
            std::fs::remove_file(outdated)?;
        }
    }
    if !converted.exists() {
        convert_model(folder, name, OutType::Auto, &converted, access)?;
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
    refuse_training_run(&path)?;
    let plan = convert::plan_adapter(&path, Base::Gguf(base), OutType::Auto)?;
    let file = tempfile::tempfile()?;
    write_plan(&plan, &mut BufWriter::new(&file), &*access.observer.begin(Task::Convert("the adapter")))?;
    Ok(AdapterFile::new(Gguf::from_file(&file)?)?)
}

/// Opens a GGUF adapter through a temporary copy.
pub(crate) fn copy_adapter(path: &Path) -> Result<AdapterFile, Error> {
    // A model that was given by mistake is refused before it is copied.
    AdapterFile::new(Gguf::open(path)?)?;
    let mut copy = tempfile::tempfile()?;
    std::io::copy(&mut std::fs::File::open(path)?, &mut copy)?;
    Ok(AdapterFile::new(Gguf::from_file(&copy)?)?)
}

/// The adapters that a Trainer saved in `folder` as `checkpoint-STEP`, with their steps, earliest first.
pub fn checkpoints_in(folder: &Path) -> Vec<(u64, PathBuf)> {
    let with_step = |path: PathBuf| {
        let step = path.file_name()?.to_str()?.strip_prefix("checkpoint-")?.parse().ok()?;
        path.join(ADAPTER_CONFIG).exists().then_some((step, path))
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut checkpoints: Vec<_> = entries.filter_map(|entry| with_step(entry.path())).collect();
    checkpoints.sort();
    checkpoints
}

fn refuse_training_run(folder: &Path) -> Result<(), Error> {
    match checkpoints_in(folder).last() {
        Some((_, latest)) if !folder.join(ADAPTER_CONFIG).exists() => Err(Error::Input(format!(
            "this is a Trainer's output folder; name one of its checkpoints, such as {}, or compare them with `runner eval`",
            latest.display()
        ))),
        _ => Ok(()),
    }
}

/// A path, or a hub id with any revision.
fn base_name(adapter: &Path, access: &Access) -> Result<String, Error> {
    let folder = match as_hub_id(adapter) {
        Some(id) => fetch_adapter(&id, access)?,
        None => adapter.into(),
    };
    // A path that does not exist gets the system's own message.
    let is_folder = folder.metadata()?.is_dir();
    refuse_training_run(&folder)?;
    let name = if is_folder { convert::base_model_name(&folder)? } else { None };
    let Some(name) = name.filter(|name| !name.is_empty()) else {
        return Err(Error::Input("it does not name its base model; give that with -m or -hf".into()));
    };
    Ok(match convert::base_model_revision(&folder)? {
        Some(revision) if as_hub_id(name.as_ref()).is_some() => format!("{name}@{revision}"),
        _ => name,
    })
}

fn fetch_adapter(id: &RepoId, access: &Access) -> Result<PathBuf, Error> {
    let repo = Repo::open(id, access).map_err(|error| {
        Error::Input(format!("there is no such file or folder, so it was looked for on the hub: {error}"))
    })?;
    if repo.has(ADAPTER_CONFIG) {
        return Ok(repo.fetch_checkpoint()?);
    }
    match repo.choose_gguf(None)? {
        Some(file) => Ok(repo.fetch_gguf(file)?),
        None => Err(Error::Input("the repository has neither adapter_config.json nor a GGUF file".into())),
    }
}
