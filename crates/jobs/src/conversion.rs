//! Converting a model or an adapter to GGUF or to another type, and merging adapters into a model.

use std::path::{Path, PathBuf};

use convert::{Base, OutType, Plan};
use engine::{Access, Error, Location, Message, ModelFile, Scaled, Task};
use files::{Kind, Output};
use gguf::{Gguf, TensorType};
use graph::{Adapter, AdapterFile, Model};

use crate::errors::{Context, Result};
use crate::notes;

/// The making of one GGUF file.
#[derive(Default)]
#[non_exhaustive]
pub struct Conversion {
    /// A folder that transformers or PEFT saved, a hub id, or a GGUF file. `None` is the base of the first adapter.
    pub source: Option<PathBuf>,
    /// These are merged into the model.
    pub adapters: Vec<Scaled<PathBuf>>,
    /// If the source is an adapter, its base model in place of the one that it names.
    pub base: Option<PathBuf>,
    /// `None` is all usable cores.
    pub threads: Option<usize>,
    /// How the hub may be used, and who hears of notes and progress.
    pub access: Access,
}

impl Conversion {
    /// Writes `output` with tensors of `out_type`, and gives its size. It is kept only if it is whole, and loads.
    pub fn run(&self, output: &Path, out_type: OutType) -> Result<usize> {
        match (&self.source, self.adapters.first()) {
            (None, None) => Err(Error::Argument("there is nothing to convert".into())),
            (Some(name), None) => {
                self.convert(name, output, out_type).context(|| format!("{} cannot be converted", name.display()))
            }
            (_, Some(first)) => self.merge(&first.adapter, output, out_type),
        }
    }

    fn note(&self, template: &'static str) {
        notes::note(&self.access, &Message::new("note: ").and(template));
    }

    fn merge(&self, first_adapter: &Path, output: &Path, out_type: OutType) -> Result<usize> {
        let access = &self.access;
        let output = access.ledger.claim(output, Kind::Model)?;
        let base = match &self.source {
            Some(name) => ModelFile::open(&Location::find(name, access)?.fetch(access)?, access)?,
            None => ModelFile::base_of(first_adapter, access)?,
        };
        let failure = || format!("the adapters cannot be merged into {}", base.name);
        let adapters: Vec<_> = self.adapters.iter().map(|scaled| (scaled.adapter.clone(), scaled.scale)).collect();
        let plan = engine::plan_merge(&base.gguf, &adapters, out_type, access).context(failure)?;
        if is_quantized(&base.gguf) {
            self.note("the model is quantised already; merging into the original weights loses less");
        }
        if out_type == OutType::Auto && base.gguf.tensors().iter().any(|tensor| tensor.kind != TensorType::F32) {
            self.note("the matrices that the adapters change are written in F32; {outtype} makes the file smaller");
        }
        self.write(&plan, &output, &base.name, |written| Ok(Model::load(&written, &[]).map(drop)?)).context(failure)
    }

    fn convert(&self, name: &Path, output: &Path, out_type: OutType) -> Result<usize> {
        let access = &self.access;
        let location = Location::find(name, access)?;
        let is_adapter = location.is_adapter();
        let output = access.ledger.claim(output, if is_adapter { Kind::Adapter } else { Kind::Model })?;
        let source = location.fetch(access)?;
        let mut base = None;
        let plan = if is_adapter && source.is_dir() {
            let path = self.find_base(&source)?;
            if path.is_file() {
                let failure = || format!("the base model {} cannot be read", path.display());
                base = Some(Location::open_gguf(&path, access).context(failure)?);
            }
            convert::plan_adapter(&source, base.as_ref().map_or(Base::Folder(&path), Base::Gguf), out_type)?
        } else {
            self.plan_model(name, &source, out_type)?
        };
        self.write(&plan, &output, &name.to_string_lossy(), |written| {
            if let Some(base) = &base {
                let adapter = AdapterFile::new(written)?;
                Adapter::load(&Model::load(base, &[&adapter])?, &adapter, 1.0)?;
            } else if source.is_dir() && !is_adapter {
                Model::load(&written, &[])?;
            }
            Ok(())
        })
    }

    /// The GGUF file or the folder of the base of `adapter`.
    fn find_base(&self, adapter: &Path) -> Result<PathBuf> {
        let named = convert::base_model_name(adapter)?.map(PathBuf::from);
        let Some(name) = self.base.clone().or(named) else {
            return Err(Error::Refused(Message::new("name the base model with {base}")));
        };
        let absent =
            || Message::plain(format!("the base model {} was not found", name.display())).and("; give it with {base}");
        let location = Location::find(&name, &self.access)
            .map_err(|cause| Error::Context { context: absent(), cause: cause.into() })?;
        Some(location.fetch_settings(&self.access)?)
            .filter(|path| path.exists())
            .ok_or_else(|| Error::Refused(absent()))
    }

    fn plan_model(&self, name: &Path, source: &Path, out_type: OutType) -> Result<Plan> {
        if self.base.is_some() {
            return Err(Error::Refused(Message::new(
                "{base} is for PEFT adapters, and there is no adapter_config.json here",
            )));
        }
        if source.is_dir() {
            let name = name.canonicalize().unwrap_or_else(|_| name.into());
            return Ok(convert::plan_model(source, &name.file_name().unwrap_or_default().to_string_lossy(), out_type)?);
        }
        let file = Location::open_gguf(source, &self.access)?;
        if is_quantized(&file) && out_type != OutType::Auto {
            self.note("the source is quantised already; converting the original weights loses less");
        }
        Ok(convert::plan_requantization(&file, out_type)?)
    }

    /// Keeps the file only if it passes `check`.
    fn write(&self, plan: &Plan, output: &Output, name: &str, check: impl FnOnce(Gguf) -> Result<()>) -> Result<usize> {
        let progress = self.access.observer.begin(Task::Convert(name));
        let mut file = output.begin()?;
        engine::write_plan(plan, &mut file, self.threads, &*progress)?;
        if let Some(written) = file.written()? {
            check(Gguf::from_file(written)?)?;
        }
        file.finish()?;
        drop(progress);
        for note in plan.notes() {
            self.access.observer.note(&format!("note: {note}"));
        }
        Ok(plan.bytes())
    }
}

fn is_quantized(file: &Gguf) -> bool {
    file.tensors().iter().any(|tensor| tensor.kind.is_quantized())
}
