//! From what people name (a file, a folder, a hub id) to an open GGUF, converting where needed.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use convert::{Base, OutType, Plan};
use gguf::Gguf;
use graph::AdapterFile;
use xxhash_rust::xxh3::xxh3_64;

use crate::exit::usage;
use crate::hub::{self, Access, Repo, RepoId};
use crate::{files, log, signals};

/// Raised when converting the same source would write something else, so that cached results are not reused.
const CONVERTER_VERSION: u32 = 2;
const SMALL_FILES: &str = "config.json adapter_config.json generation_config.json tokenizer.json tokenizer_config.json \
    special_tokens_map.json added_tokens.json chat_template.jinja";
/// What tokenizer.json takes the place of.
const OLDER_TOKENIZER_FILES: [&str; 4] = ["tokenizer.model", "spiece.model", "vocab.json", "merges.txt"];
const WEIGHT_FILES: [&str; 4] =
    ["adapter_model.safetensors", "adapter_model.bin", "model.safetensors", "pytorch_model.bin"];

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn write_plan(plan: &Plan, out: &mut dyn Write, label: &str) -> Result<()> {
    let bar = log::bytes_bar(format!("converting {label}"), Some(plan.bytes() as u64));
    let progress = |bytes| {
        bar.inc(bytes as u64);
        !signals::is_interrupted()
    };
    Ok(plan.write(out, cores(), &progress)?)
}

/// The first kind of weights that the repository has: one file, or shards and their index.
fn weight_files(repo: &Repo) -> Option<Vec<&str>> {
    for name in WEIGHT_FILES {
        if repo.has(name) {
            return Some(vec![name]);
        }
        let (stem, ending) = name.split_once('.')?;
        let is_shard =
            |file: &str| file.starts_with(&format!("{stem}-")) && file.ends_with(ending) && !file.contains('/');
        let index = format!("{name}.index.json");
        if repo.has(&index) {
            return Some(
                repo.files.iter().map(String::as_str).filter(|file| is_shard(file) || *file == index).collect(),
            );
        }
    }
    None
}

/// Fetches what converting needs, and returns its folder.
pub fn fetch_checkpoint(repo: &Repo) -> Result<PathBuf> {
    let weights = weight_files(repo).context("the repository has no GGUF, safetensors or PyTorch weights")?;
    let older = OLDER_TOKENIZER_FILES.into_iter().filter(|_| !repo.has("tokenizer.json"));
    for name in SMALL_FILES.split_whitespace().chain(older).filter(|name| repo.has(name)).chain(weights) {
        repo.fetch(name)?;
    }
    Ok(repo.snapshot())
}

/// The GGUF file for `OWNER/REPO[@REVISION][:TYPE]`: one of the repository's own, or a cached conversion.
pub fn hub_model(spec: &str, file: Option<&str>, access: &Access) -> Result<PathBuf> {
    let (id, kind) = spec.split_once(':').map_or((spec, None), |(id, kind)| (id, Some(kind)));
    let id = RepoId::parse(id).ok_or_else(|| usage(format!("{spec:?} is not of the form OWNER/REPO[:TYPE]")))?;
    let repo = Repo::open(&id, access)?;
    let can_convert = repo.has("config.json") && weight_files(&repo).is_some();
    match file.map_or_else(|| choose_gguf(&repo.files, kind), |file| Ok(Some(file))) {
        Ok(Some(name)) => return fetch_parts(&repo, name),
        Err(error) if !can_convert => return Err(error),
        _ => {}
    }
    let out_type: OutType = kind.unwrap_or("Q8_0").parse().map_err(usage)?;
    let path = repo.own_folder.join(format!("{}-{out_type}-v{CONVERTER_VERSION}.gguf", repo.commit));
    convert_once(&path, id.name(), out_type, || fetch_checkpoint(&repo))
}

fn choose_gguf<'a>(files: &'a [String], kind: Option<&str>) -> Result<Option<&'a str>> {
    let is_first = |name: &&str| {
        name.ends_with(".gguf") && !name.contains("mmproj") && (!name.contains("-of-0") || name.contains("-00001-of-"))
    };
    let models: Vec<_> = files.iter().map(String::as_str).filter(is_first).collect();
    let of_kind = |kind: &str| {
        let pattern = regex::Regex::new(&format!(r"(?i)(^|[-._/]){}([-./])", regex::escape(kind))).expect("escaped");
        models.iter().copied().filter(|name| pattern.is_match(name)).min_by_key(|name| name.len())
    };
    let only = models.first().copied().filter(|_| models.len() == 1);
    match kind.map_or_else(|| of_kind("Q4_K_M").or_else(|| of_kind("Q8_0")).or(only), of_kind) {
        None if !models.is_empty() => {
            bail!("choose one of the repository's files with :TYPE or --hf-file: {}", models.join(", "))
        }
        chosen => Ok(chosen),
    }
}

fn fetch_parts(repo: &Repo, first: &str) -> Result<PathBuf> {
    if let Some((stem, count)) = first.rsplit_once("-00001-of-") {
        let is_part = |name: &&String| {
            name.strip_prefix(stem)
                .and_then(|rest| rest.strip_suffix(count))
                .is_some_and(|part| part.len() == "-00001-of-".len())
        };
        repo.files.iter().filter(is_part).try_for_each(|name| repo.fetch(name).map(drop))?;
    }
    repo.fetch(first)
}

/// The caller holds the lock of `path`'s folder.
fn convert_once(
    path: &Path,
    name: &str,
    out_type: OutType,
    folder: impl FnOnce() -> Result<PathBuf>,
) -> Result<PathBuf> {
    if !path.exists() {
        let plan = convert::plan_model(&refuse_adapter(folder()?)?, name, out_type)?;
        note!("converting {name} once, to {}", path.display());
        files::write_atomically(path, |out| write_plan(&plan, out, name))?;
    }
    Ok(path.into())
}

fn refuse_adapter(folder: PathBuf) -> Result<PathBuf> {
    if is_adapter_folder(&folder) && !folder.join("config.json").exists() {
        bail!("this is a PEFT adapter, not a model; give it with --lora, and its base model with -m or -hf");
    }
    Ok(folder)
}

pub fn is_adapter_folder(folder: &Path) -> bool {
    folder.join("adapter_config.json").exists()
}

/// The GGUF file for `-m`. A folder is converted without loss, and again when its files change.
pub fn local_model(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path.into());
    }
    let folder = refuse_adapter(path.canonicalize()?)?;
    if !folder.join("config.json").exists() {
        bail!("this is a folder without a config.json; give a GGUF file, or a folder that transformers saved");
    }
    let is_input = |path: &PathBuf| {
        path.extension().is_some_and(|ending| {
            ["json", "safetensors", "bin", "model", "txt", "jinja"].iter().any(|known| ending == *known)
        })
    };
    let stamp = |path: PathBuf| Some((path.metadata().ok().map(|about| (about.len(), about.modified().ok()))?, path));
    let mut stamps: Vec<_> =
        folder.read_dir()?.flatten().map(|entry| entry.path()).filter(is_input).filter_map(stamp).collect();
    stamps.sort();
    let cache = hub::own_cache().join(format!("folder--{:016x}", xxh3_64(folder.as_os_str().as_encoded_bytes())));
    let converted = cache.join(format!("{:016x}-v{CONVERTER_VERSION}.gguf", xxh3_64(format!("{stamps:?}").as_bytes())));
    let _lock = hub::lock(&cache);
    for outdated in cache.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if outdated != converted && !outdated.ends_with("lock") {
            std::fs::remove_file(outdated)?;
        }
    }
    convert_once(&converted, &folder.file_name().unwrap_or_default().to_string_lossy(), OutType::Auto, || {
        Ok(folder.clone())
    })
}

/// The hub id that `name` is, if it is no local path. What looks like a mistyped path is never sent to the hub.
pub fn as_hub_id(name: &Path) -> Option<RepoId> {
    let is_local =
        name.exists() || files::folder_of(name).is_dir() || name.extension().is_some_and(|ending| ending == "gguf");
    RepoId::parse(name.to_str()?).filter(|_| !is_local)
}

/// Opens a GGUF adapter, or converts a PEFT folder or hub repository for `base`.
pub fn adapter(name: &Path, base: &Gguf, access: &Access) -> Result<AdapterFile> {
    let open = || {
        let mut path = name.to_owned();
        if let Some(id) = as_hub_id(name) {
            let repo =
                Repo::open(&id, access).context("there is no such file or folder, so it was looked for on the hub")?;
            path = match choose_gguf(&repo.files, None) {
                _ if repo.has("adapter_config.json") => fetch_checkpoint(&repo)?,
                chosen => fetch_parts(
                    &repo,
                    chosen?.context("the repository has neither adapter_config.json nor a GGUF file")?,
                )?,
            };
        }
        if !path.is_dir() {
            return Ok(AdapterFile::new(Gguf::open(&path)?)?);
        }
        let (plan, file) = (convert::plan_adapter(&path, Base::Gguf(base), OutType::Auto)?, tempfile::tempfile()?);
        write_plan(&plan, &mut BufWriter::new(&file), "the adapter")?;
        anyhow::Ok(AdapterFile::new(Gguf::from_file(&file)?)?)
    };
    open().with_context(|| format!("the adapter {} cannot be used", name.display()))
}
