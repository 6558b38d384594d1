//! `runner convert`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use convert::{Base, OutType, Plan};
use engine::{Access, Location, ModelFile, Task};
use files::{Kind, Output};
use gguf::{Gguf, TensorType};
use graph::{Adapter, AdapterFile, Model};
use indicatif::HumanBytes;

use crate::args::{AdapterArgs, ScaledAdapter};
use crate::input::LEDGER;
use crate::observer;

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
    /// Threads; by default, all usable cores
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_THREADS", default_value = "-1", hide_default_value = true, value_parser = clap::value_parser!(i64).range(-1..))]
    threads: i64,
    // These are merged into the model.
    #[command(flatten)]
    adapters: AdapterArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let adapters = args.adapters.list()?;
    let access = observer::access();
    match &args.source {
        Some(name) if adapters.is_empty() => {
            convert(args, name, &access).with_context(|| format!("{} cannot be converted", name.display()))
        }
        name => merge(args, name.as_deref(), &adapters, &access),
    }
}

fn merge(args: &Args, name: Option<&Path>, adapters: &[ScaledAdapter], access: &Access) -> Result<()> {
    let output = LEDGER.claim(&args.output, Kind::Model)?;
    let base = match name {
        Some(name) => ModelFile::open(&Location::find(name, access)?.fetch(access)?, access)?,
        None => ModelFile::base_of(&adapters[0].path, access)?,
    };
    let failure = || format!("the adapters cannot be merged into {}", base.name);
    let adapters: Vec<_> = adapters.iter().map(|adapter| (adapter.path.clone(), adapter.scale)).collect();
    let plan = engine::plan_merge(&base.gguf, &adapters, args.outtype, access).with_context(failure)?;
    if is_quantized(&base.gguf) {
        note!("note: the model is quantised already; merging into the original weights loses less");
    }
    if args.outtype == OutType::Auto && base.gguf.tensors().iter().any(|tensor| tensor.kind != TensorType::F32) {
        note!("note: the matrices that the adapters change are written in F32; --outtype makes the file smaller");
    }
    let check = |written| Ok(Model::load(&written, &[]).map(drop)?);
    write(args, &plan, &output, &base.name, check).with_context(failure)
}

fn is_quantized(file: &Gguf) -> bool {
    file.tensors().iter().any(|tensor| tensor.kind.is_quantized())
}

fn convert(args: &Args, name: &Path, access: &Access) -> Result<()> {
    let location = Location::find(name, access)?;
    let is_adapter = location.is_adapter();
    let output = LEDGER.claim(&args.output, if is_adapter { Kind::Adapter } else { Kind::Model })?;
    let source = location.fetch(access)?;
    let mut base = None;
    let plan = if is_adapter && source.is_dir() {
        let path = find_base(args, &source, access)?;
        if path.is_file() {
            let failure = || format!("the base model {} cannot be read", path.display());
            base = Some(Location::open_gguf(&path, access).with_context(failure)?);
        }
        convert::plan_adapter(&source, base.as_ref().map_or(Base::Folder(&path), Base::Gguf), args.outtype)?
    } else {
        plan_model(args, name, &source, access)?
    };
    let check = |written| check_loads(written, is_adapter, base.as_ref(), source.is_dir());
    write(args, &plan, &output, &name.to_string_lossy(), check)
}

/// The GGUF file or the folder of the base of `adapter`.
fn find_base(args: &Args, adapter: &Path, access: &Access) -> Result<PathBuf> {
    let named = convert::base_model_name(adapter)?.map(PathBuf::from);
    let name = args.base.clone().or(named).context("name the base model with --base")?;
    let absent = || format!("the base model {} was not found; give it with --base", name.display());
    let location = Location::find(&name, access).with_context(absent)?;
    Some(location.fetch_settings(access)?).filter(|path| path.exists()).with_context(absent)
}

fn plan_model(args: &Args, name: &Path, source: &Path, access: &Access) -> Result<Plan> {
    if args.base.is_some() {
        bail!("--base is for PEFT adapters, and there is no adapter_config.json here");
    }
    if source.is_dir() {
        let name = name.canonicalize().unwrap_or_else(|_| name.into());
        return Ok(convert::plan_model(source, &name.file_name().unwrap_or_default().to_string_lossy(), args.outtype)?);
    }
    let file = Location::open_gguf(source, access)?;
    if is_quantized(&file) && args.outtype != OutType::Auto {
        note!("note: the source is quantised already; converting the original weights loses less");
    }
    Ok(convert::plan_requantization(&file, args.outtype)?)
}

/// Keeps the file only if it passes `check`.
fn write(args: &Args, plan: &Plan, output: &Output, name: &str, check: impl FnOnce(Gguf) -> Result<()>) -> Result<()> {
    let progress = observer::access().observer.begin(Task::Convert(name));
    let mut file = output.begin()?;
    let threads = usize::try_from(args.threads).ok().filter(|&threads| threads > 0);
    engine::write_plan(plan, &mut file, threads, &*progress)?;
    if let Some(written) = file.written()? {
        check(Gguf::from_file(written)?)?;
    }
    file.finish()?;
    drop(progress);
    for note in plan.notes() {
        note!("note: {note}");
    }
    note!("wrote {} ({})", output.path().display(), HumanBytes(plan.bytes() as u64));
    Ok(())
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
