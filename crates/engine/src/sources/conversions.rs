//! The cache of converted models.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use convert::{OutType, Plan};
use files::{Audience, WholeFile};
use gguf::Gguf;
use hub::{Access, Repo};
use progress::{Progress, Task};
use xxhash_rust::xxh3::xxh3_64;

use super::location::{ADAPTER_CONFIG, Location, MODEL_CONFIG, fetch_checkpoint, note_files_at};
use super::stamp::{Stamp, hash_of_contents};
use crate::error::Error;
use crate::loading::memory;

/// Raised when converting the same source would write something else, so that cached results are not reused.
const CONVERTER_VERSION: u32 = 5;

/// Writes a conversion, unless `progress` cancels it. By default it takes all cores.
pub fn write_plan(
    plan: &Plan,
    out: &mut dyn Write,
    threads: Option<usize>,
    progress: &dyn Progress,
) -> Result<(), Error> {
    let total = Some(plan.bytes() as u64);
    let done = AtomicU64::new(0);
    let go_on = |bytes: usize| {
        progress.update(done.fetch_add(bytes as u64, Ordering::Relaxed) + bytes as u64, total);
        !progress.is_cancelled()
    };
    Ok(plan.write(out, threads.unwrap_or(usize::MAX).min(memory::cores()), &go_on)?)
}

/// The checkpoint of `repo` as `out_type`. A commit never changes, so it is converted once.
pub(super) fn of_repo(repo: &Repo, name: &str, out_type: OutType, access: &Access) -> Result<Gguf, Error> {
    let path_for = |version| repo.path_for_derived(&format!("-{out_type}-v{version}.gguf"));
    let converted = path_for(CONVERTER_VERSION);
    if !converted.exists() {
        if !repo.has(MODEL_CONFIG) && repo.has(ADAPTER_CONFIG) {
            return Err(adapter_for_model());
        }
        convert(&fetch_checkpoint(repo)?, name, out_type, &converted, access)?.finish()?;
        for older in 1..CONVERTER_VERSION {
            // Mostly there is none.
            let _ = std::fs::remove_file(path_for(older));
        }
    }
    note_files_at(&repo.snapshot(), access)?;
    Location::open_gguf(&converted, access)
}

/// The checkpoint in `folder`, without loss.
///
/// The conversion is named by a hash of all the folder's files, which is computed only when their stamp is new.
pub(super) fn of_folder(folder: &Path, name: &str, access: &Access) -> Result<Gguf, Error> {
    check_is_model(folder, access)?;
    note_files_at(folder, access)?;
    let cache = hub::own_cache().join(format!("folder--{:016x}", xxh3_64(folder.as_os_str().as_encoded_bytes())));
    let _lock = hub::lock(&cache, &*access.observer);
    let stamp_file = cache.join("stamp");
    let sources = readable_files(folder);
    let stamp = Stamp::of(&sources)?;
    // A folder that has become private gets a new conversion, which is private too.
    let audience = Audience::of(sources.iter().map(PathBuf::as_path), &stamp_file);
    let heading = format!("{:016x} {audience:?} ", stamp.hash);
    let path_for = |contents: u64| {
        let hash = xxh3_64(format!("{contents} {audience:?}").as_bytes());
        cache.join(format!("{hash:016x}-v{CONVERTER_VERSION}.gguf"))
    };
    let stamped = std::fs::read_to_string(&stamp_file).ok().and_then(|line| line.strip_prefix(&heading)?.parse().ok());
    if let Some(converted) = stamped.map(path_for).filter(|converted| converted.exists()) {
        return Location::open_gguf(&converted, access);
    }

    let contents = hash_of_contents(&sources)?;
    let converted = path_for(contents);
    if !converted.exists() {
        for outdated in cache.read_dir().into_iter().flatten().flatten().filter(|entry| entry.file_name() != "lock") {
            std::fs::remove_file(outdated.path())?;
        }
        let written = convert(folder, name, OutType::Auto, &converted, access)?;
        if Stamp::of(&readable_files(folder))?.hash != stamp.hash {
            return Err(Error::Input("its files changed while they were read; try again".into()));
        }
        written.finish()?;
    }
    if stamp.is_settled {
        // Without the stamp, the next start only takes longer.
        let line = format!("{heading}{contents}");
        let _ = WholeFile::begin(&stamp_file, audience).and_then(|file| file.fill(line.as_bytes()));
    }
    Location::open_gguf(&converted, access)
}

/// If converting needs one of the others, it says what is wrong with it.
fn readable_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = convert::files_of(folder);
    files.retain(|path| path.is_file() && std::fs::File::open(path).is_ok());
    files
}

fn adapter_for_model() -> Error {
    Error::advising("this is a PEFT adapter, not a model", "give it with {lora}")
}

fn check_is_model(folder: &Path, access: &Access) -> Result<(), Error> {
    match [MODEL_CONFIG, ADAPTER_CONFIG].map(|name| folder.join(name).exists()) {
        [true, false] => Ok(()),
        [true, true] => {
            let folder = folder.display();
            access.observer.note(&format!("note: {folder} also holds an adapter, which is no part of the model"));
            Ok(())
        }
        [false, true] => Err(adapter_for_model()),
        [false, false] if folder.join("modules.json").exists() => Err(Error::Input(
            "its transformer is in a subfolder, as old versions of sentence-transformers saved it; save it again with a new one".into(),
        )),
        [false, false] => Err(Error::Input(
            "this is a folder without a config.json; give a GGUF file, or a folder that transformers saved".into(),
        )),
    }
}

/// Writes a file that only those can read who can read the checkpoint. The caller holds the lock of its folder.
fn convert(folder: &Path, name: &str, out_type: OutType, output: &Path, access: &Access) -> Result<WholeFile, Error> {
    let plan = convert::plan_model_for_runner(folder, name, out_type)?;
    access.observer.note(&format!("converting {name} once, to {}", output.display()));
    let progress = access.observer.begin(Task::Convert(name));
    let sources = readable_files(folder);
    let mut file = WholeFile::begin(output, Audience::of(sources.iter().map(PathBuf::as_path), output))?;
    write_plan(&plan, &mut file, None, &*progress)?;
    Ok(file)
}
