//! `runner convert`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use convert::{Base, OutType, Plan};
use engine::Task;
use gguf::Gguf;
use graph::{Adapter, AdapterFile, Model};
use hub::Repo;
use indicatif::HumanBytes;

use crate::{files, observer};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that transformers or PEFT saved, a hub id, or a GGUF file
    source: PathBuf,
    /// The GGUF file to write
    #[arg(short, long, alias = "outfile", value_name = "FILE")]
    output: PathBuf,
    /// f32, f16, bf16, q8_0, q4_0, q4_k_m, q5_k_m, q6_k, or auto to keep the source's types
    #[arg(long, value_name = "TYPE", default_value = "auto")]
    outtype: OutType,
    /// An adapter's base model: a GGUF file or a folder; by default the one that its configuration names
    #[arg(long, value_name = "MODEL")]
    base: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let failure = || format!("{} cannot be converted", args.source.display());
    let source = locate(&args.source, Repo::fetch_checkpoint).with_context(failure)?;
    let mut inputs: Vec<_> = source.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    inputs.retain(|path| path.extension().is_none_or(|ending| ending != "gguf"));
    if inputs.iter().chain([&source]).chain(&args.base).any(|input| files::is_same_file(input, &args.output)) {
        bail!("{} is one of the inputs; write to another file", args.output.display());
    }
    let mut base = None;
    if let Some(path) = args.base.as_ref().filter(|base| base.is_file()) {
        base = Some(Gguf::open(path).with_context(|| format!("the base model {} cannot be read", path.display()))?);
    }
    let (plan, is_adapter) = plan(args, &source, base.as_ref()).with_context(failure)?;
    let progress = observer::access().observer.begin(Task::Convert(&args.source.to_string_lossy()));
    hub::write_checked(
        &args.output,
        |out| engine::write_plan(&plan, out, &*progress).with_context(failure),
        |written| {
            check_loads(Gguf::from_file(written)?, is_adapter, base.as_ref(), source.is_dir()).with_context(failure)
        },
    )?;
    drop(progress);
    if let Some(parts) = plan.omitted_parts() {
        note!("note: runner takes only text, so the tensors of the {parts} are left out");
    }
    note!("wrote {} ({})", args.output.display(), HumanBytes(plan.bytes() as u64));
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

fn plan(args: &Args, source: &Path, base: Option<&Gguf>) -> Result<(Plan, bool)> {
    if !source.join("adapter_config.json").exists() {
        if args.base.is_some() {
            bail!("--base is for PEFT adapters, and there is no adapter_config.json here");
        }
        if source.is_dir() {
            let name = args.source.canonicalize().unwrap_or_else(|_| args.source.clone());
            return Ok((
                convert::plan_model(source, &name.file_name().unwrap_or_default().to_string_lossy(), args.outtype)?,
                false,
            ));
        }
        let file = Gguf::open(source)?;
        if file.tensors().iter().any(|tensor| tensor.kind.is_quantized()) && args.outtype != OutType::Auto {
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
