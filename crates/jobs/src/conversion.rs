//! Converting a model or an adapter to GGUF or to another type, and merging adapters into a model.

use std::path::{Path, PathBuf};

use convert::{Base, Importance, OutType, Plan};
use engine::{Access, Error, Location, Message, ModelFile, Scaled, Task};
use files::{Kind, Output};
use gguf::{Gguf, TensorType};
use graph::{Adapter, AdapterFile, Model};

use crate::calibration::options::Calibration;
use crate::calibration::{Checked, Workshop};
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
    /// The data that a model's weights are rounded on.
    pub calibration: Option<Calibration>,
    /// In place of that, a file that `llama-imatrix` has written.
    pub imatrix: Option<PathBuf>,
    /// `None` is all usable cores.
    pub threads: Option<usize>,
    /// How the hub may be used, and who hears of notes and progress.
    pub access: Access,
}

/// What says which rounding errors matter.
enum Guide<'a> {
    Data(Checked<'a>),
    Importance(Importance),
}

enum Exact {
    File(Gguf),
    Plan(Plan),
}

impl Conversion {
    /// Writes `output` with tensors of `out_type`, and gives its size. It is kept only if it is whole, and loads.
    pub fn run(&self, output: &Path, out_type: OutType) -> Result<usize> {
        if self.calibration.is_some() && self.imatrix.is_some() {
            return Err(Error::setting("give only one of {calibration} and {imatrix}"));
        }
        if self.has_data() && !out_type.is_quantized() {
            return Err(Error::setting("{calibration} and {imatrix} need a quantised {outtype}, such as q4_k_m"));
        }
        if !self.has_data() && out_type.needs_data() {
            return Err(Error::Setting(Message::plain(out_type).and(" needs {calibration} or {imatrix}")));
        }
        match (&self.source, self.adapters.first()) {
            (None, None) => Err(Error::Argument("there is nothing to convert".into())),
            (Some(name), None) => {
                self.convert(name, output, out_type).context(|| format!("{} cannot be converted", name.display()))
            }
            (_, Some(first)) => self.merge(&first.adapter, output, out_type),
        }
    }

    fn has_data(&self) -> bool {
        self.calibration.is_some() || self.imatrix.is_some()
    }

    /// Reads the data, so that a fault in them shows before any work.
    fn guide(&self) -> Result<Option<Guide<'_>>> {
        if let Some(path) = &self.imatrix {
            self.access.ledger.note_input(path)?;
            return Ok(Some(Guide::Importance(Importance::read(path)?)));
        }
        let check = |calibration| Checked::new(calibration, &self.access).map(Guide::Data);
        self.calibration.as_ref().map(check).transpose()
    }

    /// The plan that rounds a model as its `guide` says. `exact` is that model, or the plan that writes it without loss.
    fn guided(&self, guide: Guide, exact: Exact, name: &str, output: &Output, out_type: OutType) -> Result<Plan> {
        // A temporary folder may be memory. A pipe or a device has no folder of its own.
        let is_stream = output.path().metadata().is_ok_and(|about| !about.is_file());
        let scratch = &if is_stream { std::env::temp_dir() } else { files::folder_of(output.path()).into() };
        let threads = self.threads.unwrap_or(usize::MAX).min(engine::cores());
        let workshop = Workshop { scratch, threads, access: &self.access };
        let exact = &match exact {
            Exact::File(file) => file,
            Exact::Plan(plan) => workshop.write(&plan, name)?,
        };
        let importance = match guide {
            Guide::Data(checked) => return checked.plan(exact, name, out_type, workshop),
            Guide::Importance(importance) => importance,
        };
        let mut plan = convert::plan_informed(exact, out_type)?;
        plan.record_calibration("method", "imatrix");
        match &plan.weigh(&importance)?[..] {
            [] => {}
            [first, ..] if out_type.needs_data() => {
                refuse!("the importance matrix lacks {first}, which {out_type} needs")
            }
            lacking @ [first, ..] => self.access.observer.note(&format!(
                "warning: the importance matrix lacks {} matrices, such as {first}, which are rounded without it",
                lacking.len()
            )),
        }
        Ok(plan)
    }

    fn note(&self, template: &'static str) {
        notes::note(&self.access, &Message::new("note: ").and(template));
    }

    fn merge(&self, first_adapter: &Path, output: &Path, out_type: OutType) -> Result<usize> {
        let access = &self.access;
        let output = access.ledger.claim(output, Kind::Model)?;
        let guide = self.guide()?;
        let base = match &self.source {
            Some(name) => ModelFile::open(&Location::find(name, access)?.fetch(access)?, access)?,
            None => ModelFile::base_of(first_adapter, access)?,
        };
        let failure = || format!("the adapters cannot be merged into {}", base.name);
        let adapters: Vec<_> = self.adapters.iter().map(|scaled| (scaled.adapter.clone(), scaled.scale)).collect();
        let first_type = if guide.is_some() { OutType::Auto } else { out_type };
        let mut plan = engine::plan_merge(&base.gguf, &adapters, first_type, access).context(failure)?;
        if is_quantized(&base.gguf) {
            self.note("the model is quantised already; merging into the original weights loses less");
        }
        if out_type == OutType::Auto && base.gguf.tensors().iter().any(|tensor| tensor.kind != TensorType::F32) {
            self.note("the matrices that the adapters change are written in F32; {outtype} makes the file smaller");
        }
        if let Some(guide) = guide {
            plan = self.guided(guide, Exact::Plan(plan), &base.name, &output, out_type)?;
        }
        self.write(&plan, &output, &base.name, |written| Ok(Model::load(&written, &[]).map(drop)?)).context(failure)
    }

    fn convert(&self, name: &Path, output: &Path, out_type: OutType) -> Result<usize> {
        let access = &self.access;
        let location = Location::find(name, access)?;
        let is_adapter = location.is_adapter();
        let output = access.ledger.claim(output, if is_adapter { Kind::Adapter } else { Kind::Model })?;
        if is_adapter && self.has_data() {
            return Err(Error::setting("{calibration} and {imatrix} are for a model; give the adapter with {lora}"));
        }
        let guide = self.guide()?;
        let source = location.fetch(access)?;
        let mut base = None;
        let plan = if is_adapter && source.is_dir() {
            let path = self.find_base(&source)?;
            if path.is_file() {
                let failure = || format!("the base model {} cannot be read", path.display());
                base = Some(Location::open_gguf(&path, access).context(failure)?);
            }
            convert::plan_adapter(&source, base.as_ref().map_or(Base::Folder(&path), Base::Gguf), out_type)?
        } else if let Some(guide) = guide {
            let exact = match source.is_dir() {
                true => Exact::Plan(self.plan_model(name, &source, OutType::Auto)?),
                false => Exact::File(self.open_model(&source, out_type)?),
            };
            self.guided(guide, exact, &name.to_string_lossy(), &output, out_type)?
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

    fn refuse_base(&self) -> Result<()> {
        let problem = Message::new("{base} is for PEFT adapters, and there is no adapter_config.json here");
        if self.base.is_some() { Err(Error::Refused(problem)) } else { Ok(()) }
    }

    fn plan_model(&self, name: &Path, source: &Path, out_type: OutType) -> Result<Plan> {
        if !source.is_dir() {
            return Ok(convert::plan_requantization(&self.open_model(source, out_type)?, out_type)?);
        }
        self.refuse_base()?;
        let name = name.canonicalize().unwrap_or_else(|_| name.into());
        Ok(convert::plan_model(source, &name.file_name().unwrap_or_default().to_string_lossy(), out_type)?)
    }

    fn open_model(&self, source: &Path, out_type: OutType) -> Result<Gguf> {
        self.refuse_base()?;
        let file = Location::open_gguf(source, &self.access)?;
        if is_quantized(&file) && out_type != OutType::Auto {
            self.note("the source is quantised already; converting the original weights loses less");
        }
        Ok(file)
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
