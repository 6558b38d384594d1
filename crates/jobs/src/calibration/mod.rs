//! Quantising on data: chooses the passages, calibrates, and keeps the better of that and plain rounding.

pub(crate) mod options;
mod reading;
mod writing;

use std::io::BufWriter;
use std::path::Path;

use calibrate::{Calibrated, Calibrator, Data, Fidelity, Measure, Outlier, Passage, distinct_tokens};
use convert::{OutType, Plan, Stretch};
use engine::{Access, Engine, Error, ModelFile, Task};
use gguf::Gguf;
use graph::{Isa, Pool};
use xxhash_rust::xxh3::xxh3_64;

use self::options::{Calibration, CalibrationData};
use self::reading::Material;
use self::writing::{ROWS_AT_ONCE, Writer};
use crate::errors::{Result, input};

/// With fewer distinct tokens than this, the model writes the rest.
const LEAST_TOKENS: usize = 2048;
/// A longer passage is cut off.
const MAX_PASSAGE_TOKENS: usize = 2048;

/// Where and how a conversion does its work.
#[derive(Clone, Copy)]
pub(crate) struct Workshop<'a> {
    /// The folder for temporary files, which no name leads to.
    pub scratch: &'a Path,
    pub threads: usize,
    pub access: &'a Access,
}

impl Workshop<'_> {
    /// Writes a temporary file.
    pub fn write(&self, plan: &Plan, name: &str) -> Result<Gguf> {
        let file = tempfile::tempfile_in(self.scratch)?;
        let progress = self.access.observer.begin(Task::Convert(name));
        engine::write_plan(plan, &mut BufWriter::new(&file), Some(self.threads), &*progress)?;
        Ok(Gguf::from_file(&file)?)
    }

    fn load(&self, name: &str, model: Gguf, calibration: &Calibration) -> Result<Engine> {
        let mut access = self.access.clone();
        access.observer = std::sync::Arc::new(());
        let builder = Engine::builder_for(ModelFile::of(name, model)).access(access).threads(self.threads);
        let builder = builder.gpu(engine::DeviceChoice::None, 0).repack(false).parallel(ROWS_AT_ONCE);
        builder.settings(calibration.settings.clone()).load()
    }
}

fn failure(error: calibrate::Error) -> Error {
    match error {
        calibrate::Error::Graph(graph::Error::Interrupted) => Error::Interrupted,
        other => input(other),
    }
}

fn show(Fidelity { measure, distance, same_best, .. }: Fidelity) -> String {
    match measure {
        Measure::Divergence => format!("KL divergence {distance:.5}, same best choice {:.1}%", 100.0 * same_best),
        Measure::CosineDistance => format!("cosine distance {distance:.5}"),
        Measure::SquaredError => format!("mean squared error {distance:.5}"),
    }
}

/// A model, the plan that rounds it without data, and what that gives.
struct Rounding {
    exact: Gguf,
    plan: Plan,
    plain: Gguf,
}

impl Rounding {
    fn new(exact: Gguf, name: &str, out_type: OutType, workshop: Workshop) -> Result<Self> {
        let plan = convert::plan_informed(&exact, out_type)?;
        Ok(Self { plain: workshop.write(&plan, name)?, plan, exact })
    }

    /// The same for the model with its outliers on `passage` balanced, if it has any.
    fn balanced(
        &self,
        passage: &Passage,
        pool: &Pool,
        name: &str,
        out_type: OutType,
        workshop: Workshop,
    ) -> Result<Option<Self>> {
        let outliers = calibrate::outliers(&self.exact, &self.plain, passage, pool).map_err(failure)?;
        if outliers.is_empty() {
            return Ok(None);
        }
        let stretch = |Outlier { column, centre, factor }| Stretch { column, centre, factor };
        let plan = convert::plan_balanced(&self.exact, &Vec::from_iter(outliers.into_iter().map(stretch)))?;
        Self::new(workshop.write(&plan, name)?, name, out_type, workshop).map(Some)
    }
}

/// A calibration whose file has been read.
pub(crate) struct Checked<'a> {
    calibration: &'a Calibration,
    material: Option<Material>,
}

impl<'a> Checked<'a> {
    pub fn new(calibration: &'a Calibration, access: &Access) -> Result<Self> {
        if calibration.tokens == 0 {
            return Err(Error::setting("{calibration_tokens} must be at least 1"));
        }
        let CalibrationData::File(path) = &calibration.data else {
            if calibration.template.is_some() || calibration.expect.is_some() {
                return Err(Error::setting("{template} and {expect} need a file of rows for {calibration}"));
            }
            if calibration.reading.encoding.is_some() || calibration.reading.split.is_some() {
                return Err(Error::setting("{encoding} and {split} need a file for {calibration}"));
            }
            return Ok(Self { calibration, material: None });
        };
        let material = Material::read(path, calibration, access)?;
        if matches!(material, Material::Text(_)) && calibration.settings.resolve(&Default::default())?.is_chat() {
            return Err(Error::setting("a .txt file is running text, which has no use for {chat}; give rows"));
        }
        if material.is_empty() {
            return Err(Error::advising(format!("{} has no text", path.display()), "{calibration} auto needs none"));
        }
        Ok(Self { calibration, material: Some(material) })
    }

    /// The plan for `exact` as `out_type`.
    pub fn plan(self, exact: &Gguf, name: &str, out_type: OutType, workshop: Workshop) -> Result<Plan> {
        let source = if self.material.is_some() { "file" } else { "auto" };
        let data = &self.data(exact, name, workshop)?;
        let pool = &Pool::new(workshop.threads, Isa::best())?;
        let original = Rounding::new(exact.clone(), name, out_type, workshop)?;
        let balanced = original.balanced(&data.fitted[0], pool, name, out_type, workshop)?;
        let Rounding { exact, plain, .. } = balanced.as_ref().unwrap_or(&original);
        let progress = &*workshop.access.observer.begin(Task::Calibrate);
        let originals = [&original.exact, &original.plain];
        let calibrator = Calibrator { exact, plain, originals, data, pool, scratch: workshop.scratch, progress };
        let Calibrated { tensors, fidelity, plain_fidelity, .. } = calibrator.run().map_err(failure)?;

        let note = |line: String| workshop.access.observer.note(&line);
        let [fitted, held_out] = [&data.fitted, &data.held_out].map(|passages| tokens_in(passages));
        note(format!("calibrated on {fitted} tokens, and judged on {held_out} that were held out"));
        note(format!("  plain rounding: {}", show(plain_fidelity)));
        note(format!("  calibrated:     {}", show(fidelity)));
        let is_better = fidelity.results > 0 && fidelity.distance <= plain_fidelity.distance;
        let Rounding { mut plan, plain, .. } = balanced.filter(|_| is_better).unwrap_or(original);
        for tensor in plain.tensors().iter().filter(|tensor| tensor.kind.is_quantized()) {
            plan.replace(&tensor.name, vec![tensor.clone()]);
        }
        if is_better {
            tensors.into_iter().for_each(|(name, parts)| plan.replace(&name, parts));
        } else {
            note("note: calibration was no better than plain rounding, so the file has that".into());
        }
        plan.record_calibration("method", if is_better { "gptaq" } else { "plain" });
        plan.record_calibration("data", source);
        plan.record_calibration(
            "data_hash",
            format!("{:016x}", xxh3_64(format!("{:?}", data.fitted).as_bytes())).as_str(),
        );
        plan.record_calibration("tokens", tokens_in(&data.fitted) as u32);
        let key = match fidelity.measure {
            Measure::Divergence => "kl_divergence",
            Measure::CosineDistance => "cosine_distance",
            Measure::SquaredError => "squared_error",
        };
        plan.record_calibration(key, fidelity.distance.min(plain_fidelity.distance) as f32);
        plan.record_calibration(&format!("plain_{key}"), plain_fidelity.distance as f32);
        Ok(plan)
    }

    fn data(self, exact: &Gguf, name: &str, workshop: Workshop) -> Result<Data> {
        let Self { calibration, material } = self;
        let engine = workshop.load(name, exact.clone(), calibration)?;
        let mut data = Data::default();
        let is_auto = material.is_none();
        if let Some(material) = material {
            let wanted = calibration.tokens.saturating_add(calibration.held_out_tokens());
            share_out(material.passages(&engine, wanted, workshop.access)?, &engine, calibration, &mut data);
        }
        if engine.model().check_generates().is_err() {
            let problem = "this model cannot write texts to calibrate on";
            let has_enough = !data.fitted.is_empty() && !data.held_out.is_empty();
            return if has_enough {
                Ok(data)
            } else {
                Err(Error::advising(problem, "give {calibration} two rows or more"))
            };
        }
        let least = if is_auto { calibration.tokens } else { calibration.tokens.min(LEAST_TOKENS) };
        let distinct = distinct_tokens(&data.fitted);
        let lacking =
            least.saturating_sub(distinct).min(calibration.tokens - tokens_in(&data.fitted).min(calibration.tokens));
        let is_unanswered = |passage: &Passage| engine.model().has_encoder() && passage.answer.is_empty();
        if lacking == 0 && !data.held_out.is_empty() && !data.fitted.iter().chain(&data.held_out).any(is_unanswered) {
            return Ok(data);
        }
        // It writes nearly as the unquantised model does, in a quarter of the memory.
        let small = workshop.write(&convert::plan_requantization(exact, OutType::Q8_0)?, name)?;
        let progress = &*workshop.access.observer.begin(Task::Compose);
        let writer = Writer { engine: &workshop.load(name, small, calibration)?, progress };
        if engine.model().has_encoder() {
            writer.answer(&mut data.fitted)?;
            writer.answer(&mut data.held_out)?;
        }
        if lacking > 0 || data.held_out.is_empty() {
            if !is_auto && lacking > 0 {
                let note =
                    format!("note: the data have only {distinct} distinct tokens, so the model writes {lacking} more");
                workshop.access.observer.note(&note);
            }
            let held_out = if is_auto { calibration.held_out_tokens() } else { calibration.held_out_tokens().min(512) };
            let mut written = writer.passages(lacking + held_out)?;
            // With little data, the result must be good on other text too.
            let mut other = Vec::new();
            while tokens_in(&other) < held_out && written.len() > usize::from(lacking > 0) {
                other.extend(written.pop());
            }
            data.held_out.extend(other);
            let room = calibration.tokens.saturating_sub(tokens_in(&data.fitted));
            data.fitted.extend(within(written, room));
        }
        Ok(data)
    }
}

fn tokens_in(passages: &[Passage]) -> usize {
    passages.iter().map(Passage::tokens).sum()
}

/// At most `tokens` of it, of which its answer may have half.
fn cut(mut passage: Passage, tokens: usize) -> Passage {
    passage.prompt.truncate(tokens.saturating_sub(passage.answer.len().min(tokens / 2)).max(1));
    passage.answer.truncate(tokens.saturating_sub(passage.prompt.len()).max(1));
    passage.types.truncate(passage.prompt.len());
    passage
}

/// The first `passages`, up to `tokens` in all.
fn within(passages: Vec<Passage>, mut tokens: usize) -> Vec<Passage> {
    let mut kept = Vec::new();
    for passage in passages {
        if tokens == 0 || tokens == 1 && !kept.is_empty() {
            break;
        }
        tokens = tokens.saturating_sub(kept.push_mut(cut(passage, tokens)).tokens());
    }
    kept
}

/// Holds out every eighth passage from the second on, until that is enough.
fn share_out(passages: Vec<Passage>, engine: &Engine, calibration: &Calibration, data: &mut Data) {
    let longest = MAX_PASSAGE_TOKENS.min(engine.model().trained_context().unwrap_or(usize::MAX));
    let mut held_out_tokens = 0;
    let mut fitted = Vec::new();
    for (index, passage) in passages.into_iter().filter(|passage| !passage.prompt.is_empty()).enumerate() {
        if index % 8 == 1 && held_out_tokens < calibration.held_out_tokens() {
            held_out_tokens += data.held_out.push_mut(cut(passage, longest)).tokens();
        } else {
            fitted.push(cut(passage, longest));
        }
    }
    data.fitted = within(fitted, calibration.tokens);
}
