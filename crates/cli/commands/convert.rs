//! `runner convert`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use convert::{Base, OutType, Plan};
use engine::{ModelFile, Task};
use gguf::{Gguf, TensorType};
use graph::{Adapter, AdapterFile, Model};
use hub::Repo;
use indicatif::HumanBytes;

use crate::args::{AdapterArgs, ScaledAdapter};
use crate::{files, observer};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that transformers or PEFT saved, a hub id, or a GGUF file
    #[arg(required_unless_present_any = ["lora", "lora_scaled"])]
    source: Option<PathBuf>,
    /// The GGUF file to write
    #[arg(short, long, alias = "outfile", value_name = "FILE")]
    output: PathBuf,
    /// f32, f16, bf16, q8_0, q4_0, q4_k_m, q5_k_m, q6_k, or auto to keep the source's types
    #[arg(long, value_name = "TYPE", default_value = "auto")]
    outtype: OutType,
    /// An adapter's base model: a GGUF file or a folder; by default the one that its configuration names
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["lora", "lora_scaled"])]
    base: Option<PathBuf>,
    // These are merged into the model.
    #[command(flatten)]
    adapters: AdapterArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let adapters = args.adapters.list()?;
    match &args.source {
        Some(name) if adapters.is_empty() => convert(args, name),
        name => merge(args, name.as_deref(), &adapters),
    }
}

/// Refuses to write over one of `inputs`, or over a file that is read from one of those that are folders.
fn protect<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    for input in inputs {
        let inside = input.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut read = inside.filter(|path| path.extension().is_none_or(|ending| ending != "gguf"));
        if files::is_same_file(input, output) || read.any(|path| files::is_same_file(&path, output)) {
            bail!("{} is one of the inputs; write to another file", output.display());
        }
    }
    Ok(())
}

fn merge(args: &Args, name: Option<&Path>, adapters: &[ScaledAdapter]) -> Result<()> {
    let access = observer::access();
    let source = name.map(|name| locate(name, Repo::fetch_checkpoint)).transpose()?;
    protect(&args.output, source.iter().chain(adapters.iter().map(|adapter| &adapter.path)))?;
    let base = match &source {
        Some(path) => ModelFile::open(path, &access)?,
        None => ModelFile::base_of(&adapters[0].path, &access)?,
    };
    let failure = || format!("the adapters cannot be merged into {}", base.name);
    let adapters: Vec<_> = adapters.iter().map(|adapter| (adapter.path.clone(), adapter.scale)).collect();
    let plan = engine::plan_merge(&base.gguf, &adapters, args.outtype, &access).with_context(failure)?;
    if is_quantized(&base.gguf) {
        note!("note: the model is quantised already; merging into the original weights loses less");
    }
    if args.outtype == OutType::Auto && base.gguf.tensors().iter().any(|tensor| tensor.kind != TensorType::F32) {
        note!("note: the matrices that the adapters change are written in F32; --outtype makes the file smaller");
    }
    write(&plan, &args.output, &base.name, |written| Ok(Model::load(&written, &[]).map(drop)?)).with_context(failure)
}

fn is_quantized(file: &Gguf) -> bool {
    file.tensors().iter().any(|tensor| tensor.kind.is_quantized())
}

fn convert(args: &Args, name: &Path) -> Result<()> {
    let failure = || format!("{} cannot be converted", name.display());
    let source = locate(name, Repo::fetch_checkpoint).with_context(failure)?;
    protect(&args.output, [&source].into_iter().chain(&args.base))?;
    let mut base = None;
    if let Some(path) = args.base.as_ref().filter(|base| base.is_file()) {
        base = Some(Gguf::open(path).with_context(|| format!("the base model {} cannot be read", path.display()))?);
    }
    let (plan, is_adapter) = plan(args, name, &source, base.as_ref()).with_context(failure)?;
    let check = |written| check_loads(written, is_adapter, base.as_ref(), source.is_dir());
    write(&plan, &args.output, &name.to_string_lossy(), check).with_context(failure)
}

/// Keeps the file only if it passes `check`.
fn write(plan: &Plan, output: &Path, name: &str, check: impl FnOnce(Gguf) -> Result<()>) -> Result<()> {
    let progress = observer::access().observer.begin(Task::Convert(name));
    hub::write_checked(
        output,
        |out| Ok(engine::write_plan(plan, out, &*progress)?),
        |written| check(Gguf::from_file(written)?),
    )?;
    drop(progress);
    if let Some(parts) = plan.omitted_parts() {
        note!("note: runner takes only text, so the tensors of the {parts} are left out");
    }
    note!("wrote {} ({})", output.display(), HumanBytes(plan.bytes() as u64));
    Ok(())
}

/// A local path as it is, or the folder that `fetch` fills from the hub.
fn locate(name: &Path, fetch: impl FnOnce(&Repo) -> Result<PathBuf, hub::Error>) -> Result<PathBuf> {
    match engine::as_hub_id(name) {
        Some(id) => Ok(fetch(&Repo::open(&id, &observer::access())?)?),
        None => Ok(name.into()),
    }
}

fn fetch_config(repo: &Repo) -> Result<PathBuf, hub::Error> {
    repo.fetch("config.json")?;
    Ok(repo.snapshot())
}

fn plan(args: &Args, name: &Path, source: &Path, base: Option<&Gguf>) -> Result<(Plan, bool)> {
    if !source.join("adapter_config.json").exists() {
        if args.base.is_some() {
            bail!("--base is for PEFT adapters, and there is no adapter_config.json here");
        }
        if source.is_dir() {
            let name = name.canonicalize().unwrap_or_else(|_| name.into());
            return Ok((
                convert::plan_model(source, &name.file_name().unwrap_or_default().to_string_lossy(), args.outtype)?,
                false,
            ));
        }
        let file = Gguf::open(source)?;
        if is_quantized(&file) && args.outtype != OutType::Auto {
            note!("note: the source is quantised already; converting the original weights loses less");
        }
        return Ok((convert::plan_requantization(&file, args.outtype)?, false));
    }
    let folder;
    let base = match base {
        Some(file) => Base::Gguf(file),
        None => {
            let name = args
                .base
                .clone()
                .or(convert::base_model_name(source)?.map(PathBuf::from))
                .context("name the base model with --base")?;
            let config = locate(&name, fetch_config);
            folder = config
                .ok()
                .filter(|folder| folder.is_dir())
                .with_context(|| format!("the base model {} was not found; give it with --base", name.display()))?;
            Base::Folder(&folder)
        }
    };
    Ok((convert::plan_adapter(source, base, args.outtype)?, true))
}

/// A file that runner itself would refuse is not worth keeping.
fn check_loads(written: Gguf, is_adapter: bool, base: Option<&Gguf>, from_folder: bool) -> Result<()> {
    if let Some(base) = base {
        let adapter = AdapterFile::new(written)?;
        Adapter::load(&Model::load(base, &[&adapter])?, &adapter, 1.0)?;
    } else if from_folder && !is_adapter {
        Model::load(&written, &[])?;
    }
    Ok(())
}
