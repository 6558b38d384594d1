//! An adapter's GGUF file, from a path or from the hub.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use convert::{Base, OutType};
use gguf::Gguf;
use graph::AdapterFile;
use hub::Access;
use progress::Task;

use super::conversions::write_plan;
use super::location::{ADAPTER_CONFIG, Location, as_hub_id, as_model_id, open_in_place_of_path};
use crate::error::Error;

/// Opens a GGUF adapter, or converts a PEFT folder or hub repository for `base`.
pub(crate) fn open_adapter(name: &Path, base: &Gguf, access: &Access) -> Result<AdapterFile, Error> {
    let path = fetch(name, access)?;
    if !path.is_dir() {
        return Ok(AdapterFile::new(Location::open_gguf(&path, access)?)?);
    }
    refuse_training_run(&path)?;
    let plan = convert::plan_adapter(&path, Base::Gguf(base), OutType::Auto)?;
    let file = tempfile::tempfile()?;
    write_plan(&plan, &mut BufWriter::new(&file), None, &*access.observer.begin(Task::Convert("the adapter")))?;
    Ok(AdapterFile::new(Gguf::from_file(&file)?)?)
}

/// Opens a GGUF adapter through a temporary copy.
pub(crate) fn copy_adapter(path: &Path, access: &Access) -> Result<AdapterFile, Error> {
    access.ledger.note_input(path)?;
    let mut original = File::open(path)?;
    // A model that was given by mistake is refused before it is copied.
    if AdapterFile::new(Gguf::from_file(&original)?)?.gguf().metadata.get("split.count")? > Some(1usize) {
        return Err(Error::Input("it is split into parts; join them with `runner convert`".into()));
    }
    let mut copy = tempfile::tempfile()?;
    std::io::copy(&mut original, &mut copy)?;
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

/// The model that `adapter` was trained on: a path, or a hub id with any revision.
pub(super) fn base_name(adapter: &Path, access: &Access) -> Result<String, Error> {
    let folder = fetch(adapter, access)?;
    // A path that does not exist gets the system's own message.
    let is_folder = folder.metadata()?.is_dir();
    refuse_training_run(&folder)?;
    let name = if is_folder { convert::base_model_name(&folder)? } else { None };
    let Some(name) = name.filter(|name| !name.is_empty()) else {
        return Err(Error::advising("it does not name its base model", "give that with {model} or {hf_repo}"));
    };
    convert::check_adapter_config(&folder)?;
    Ok(match convert::base_model_revision(&folder)? {
        Some(revision) if as_model_id(name.as_ref()).is_some() => format!("{name}@{revision}"),
        _ => name,
    })
}

/// The adapter's file or folder on this machine.
fn fetch(name: &Path, access: &Access) -> Result<PathBuf, Error> {
    let Some(id) = as_hub_id(name) else { return Location::Local(name.into()).fetch(access) };
    let repo = open_in_place_of_path(&id, access)?;
    if repo.has(ADAPTER_CONFIG) {
        return Location::Hub(repo.into()).fetch(access);
    }
    match repo.choose_gguf(None)? {
        Some(file) => Ok(repo.fetch_gguf(file)?),
        None => Err(Error::Input("the repository has neither adapter_config.json nor a GGUF file".into())),
    }
}
