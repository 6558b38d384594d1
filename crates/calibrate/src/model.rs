//! Takes the unquantised model and the quantised one through the data, and rounds each matrix as they reach it.

use std::io::BufWriter;
use std::ops::Range;
use std::path::Path;

use gguf::names::EMBEDDING;
use gguf::{Gguf, Metadata, Tensor, Writer};
use graph::{Course, Model, Walk};
use kernels::Pool;
use progress::Progress;

use crate::data::{Data, distinct_tokens, parts};
use crate::fidelity::{Fidelity, judged_rows};
use crate::moments::Sample;
use crate::site::{Site, Source};
use crate::{Error, experts};

/// So many held-out tokens are enough to say how far to trust a matrix's fit.
const TRIAL_TOKENS: usize = 512;
/// About how many times longer a token takes in calibrating than in judging.
const EFFORT_OF_FITTING: usize = 2;

/// The calibration of one model.
pub struct Calibrator<'a> {
    /// The unquantised model.
    pub exact: &'a Gguf,
    /// The same in the types that it is to have, rounded without data.
    pub plain: &'a Gguf,
    /// Those two before they were balanced, or else the same. The result is compared with them.
    pub originals: [&'a Gguf; 2],
    /// What to calibrate on. It must have a passage to fit.
    pub data: &'a Data,
    /// The threads.
    pub pool: &'a Pool,
    /// The folder for temporary files, which together are as large as the result.
    pub scratch: &'a Path,
    /// It hears how far the work has come, and can stop it.
    pub progress: &'a dyn Progress,
}

/// What calibration has made.
#[non_exhaustive]
pub struct Calibrated {
    /// Some tensors of the plain file by name, each with the parts that take its place, in order.
    pub tensors: Vec<(String, Vec<Tensor>)>,
    /// That of the result, on the held-out passages.
    pub fidelity: Fidelity,
    /// That of the plain file.
    pub plain_fidelity: Fidelity,
}

/// The unquantised model and the quantised one, before the same matrices.
struct Walks<'a> {
    both: [Walk<'a>; 2],
    fitted: Range<usize>,
    held_out: Range<usize>,
}

impl Calibrator<'_> {
    /// Calibrates.
    pub fn run(&self) -> Result<Calibrated, Error> {
        let exact = Model::load(self.exact, &[])?;
        let rounded = Model::load(self.plain, &[])?;
        let matrices = self.round(&exact, &rounded)?;
        let [original, plain] = self.originals.map(|file| Model::load(file, &[]));
        let [fidelity, plain_fidelity] = self.judge([&original?, &rounded, &plain?])?;
        let mut tensors = Vec::new();
        for tensor in self.plain.tensors() {
            let is_inside =
                |(plain, _): &&(Tensor, Tensor)| tensor.data().as_ptr_range().contains(&plain.data().as_ptr());
            let mut parts: Vec<_> = matrices.iter().filter(is_inside).collect();
            parts.sort_by_key(|(plain, _)| plain.data().as_ptr());
            parts.dedup_by_key(|(plain, _)| plain.data().as_ptr());
            if parts.iter().map(|(plain, _)| plain.data().len()).sum::<usize>() == tensor.data().len() {
                tensors.push((tensor.name.clone(), parts.into_iter().map(|(_, rounded)| rounded.clone()).collect()));
            }
        }
        Ok(Calibrated { tensors, fidelity, plain_fidelity })
    }

    fn goes_on(&self) -> bool {
        !self.progress.is_cancelled()
    }

    /// `done` of the `work` of fitting, or of judging, is done.
    fn report(&self, work: &[usize], done: usize, is_judging: bool) {
        let [fitted, held_out] = [&self.data.fitted, &self.data.held_out]
            .map(|passages| passages.iter().map(graph::Passage::tokens).sum::<usize>());
        let [fitting, judging] = [EFFORT_OF_FITTING * (fitted + held_out), held_out].map(|effort| effort as u64);
        let [done, all] = [&work[..done], work].map(|sites| sites.iter().sum::<usize>() as u64);
        let position = if is_judging { all * fitting + done * judging } else { done * fitting };
        self.progress.update(position, Some(all * (fitting + judging)));
    }

    /// Gives each matrix of the plain file that has been rounded again, with the result. `rounded` then has those.
    fn round(&self, exact: &Model, rounded: &Model) -> Result<Vec<(Tensor, Tensor)>, Error> {
        let [fitted, held_out] = [&self.data.fitted, &self.data.held_out].map(|passages| parts(passages));
        let all = [&fitted[..], &held_out].concat();
        let courses = [Course::new(exact, &all)?, Course::new(rounded, &all)?];
        let both = courses.each_ref().map(|course| course.walk(self.pool));
        let mut walks = Walks { both, fitted: 0..fitted.len(), held_out: fitted.len()..all.len() };
        let tokens: usize = self.data.fitted.iter().map(graph::Passage::tokens).sum();
        let distinct_share = distinct_tokens(&self.data.fitted) as f32 / tokens as f32;

        let work = walks.both[0].work();
        let mut matrices = Vec::new();
        for done in 0..work.len() {
            self.report(&work, done, false);
            walks.both.iter_mut().try_for_each(|walk| walk.advance(&|| self.goes_on()))?;
            let mut pairs: Vec<_> = walks.both[0].matrices().into_iter().zip(walks.both[1].matrices()).collect();
            pairs.retain(|(_, plain)| plain.kind.is_quantized());
            if pairs.is_empty() {
                continue;
            }
            for ((_, plain), stored) in pairs.iter().zip(self.round_site(&walks, &pairs, distinct_share)?) {
                let rounded = self.keep(plain, &stored)?;
                walks.both[1].substitute(plain, &rounded);
                matrices.push(((*plain).clone(), rounded));
            }
        }
        Ok(matrices)
    }

    /// Each of `pairs` is a matrix of the unquantised model and the same of the plain file.
    fn round_site(
        &self,
        walks: &Walks,
        pairs: &[(&Tensor, &Tensor)],
        distinct_share: f32,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let goes_on = &|| self.goes_on();
        let site = |expert: usize, held_out| {
            let sources = pairs.iter().map(|&(exact, plain)| {
                let rows = exact.shape.get(1).copied().unwrap_or(1);
                Source { exact, rows: expert * rows..(expert + 1) * rows, kind: plain.kind }
            });
            let may_move = pairs[0].1.name != EMBEDDING;
            Site { pool: self.pool, sources: sources.collect(), held_out, may_move, distinct_share, goes_on }
        };
        let both = walks.both.each_ref();
        let Some((logits, _)) = both[1].routing(0) else {
            let trial_tokens: usize = walks.held_out.clone().map(|part| both[0].inputs(part).count()).sum();
            let held_out = sample_of(both, walks.held_out.clone(), trial_tokens.div_ceil(TRIAL_TOKENS));
            return site(0, held_out).round(walks.fitted.clone().map(|part| sample_of(both, part..part + 1, 1)));
        };
        let width = pairs[0].0.shape[0];
        let fitted = experts::tokens_by_expert(both[1], walks.fitted.clone(), logits.width(), 2 * width);
        let held_out = experts::tokens_by_expert(both[1], walks.held_out.clone(), logits.width(), TRIAL_TOKENS / 4);
        let mut stacks = vec![Vec::new(); pairs.len()];
        for (expert, (fitted, held_out)) in fitted.iter().zip(&held_out).enumerate() {
            let held_out = experts::samples(both, expert, held_out).next().unwrap_or_default();
            let matrices = site(expert, held_out).round(experts::samples(both, expert, fitted))?;
            stacks.iter_mut().zip(matrices).for_each(|(stack, matrix)| stack.extend(matrix));
        }
        Ok(stacks)
    }

    /// A tensor like `plain` with these bytes. It is in a file, so it takes memory only while it is read.
    fn keep(&self, plain: &Tensor, stored: &[u8]) -> Result<Tensor, Error> {
        let file = tempfile::tempfile_in(self.scratch)?;
        let mut writer = Writer::new(BufWriter::new(&file), &Metadata::default(), std::slice::from_ref(plain))?;
        writer.tensor(stored)?;
        writer.finish()?;
        Ok(Gguf::from_file(&file)?.tensors()[0].clone())
    }

    /// Compares the second and the third of `models` with the first, on the held-out passages.
    fn judge(&self, models: [&Model; 3]) -> Result<[Fidelity; 2], Error> {
        let mut fidelities = [Fidelity::new(models[0]); 2];
        let parts = parts(&self.data.held_out);
        if parts.is_empty() {
            return Ok(fidelities);
        }
        let courses = models.into_iter().map(|model| Course::new(model, &parts)).collect::<Result<Vec<_>, _>>()?;
        let mut walks: Vec<_> = courses.iter().map(|course| course.walk(self.pool)).collect();
        let work = walks[0].work();
        for done in 0..work.len() {
            self.report(&work, done, true);
            walks.iter_mut().try_for_each(|walk| walk.advance(&|| self.goes_on()))?;
        }
        for (part, passages) in parts.iter().enumerate() {
            let (exact, width) = walks[0].finish(part);
            if !kernels::all_finite(&exact) {
                return Err(graph::Error::NotFinite.into());
            }
            for (walk, fidelity) in walks[1..].iter_mut().zip(&mut fidelities) {
                let (rounded, _) = walk.finish(part);
                let rows = exact.chunks(width).zip(rounded.chunks(width)).zip(judged_rows(models[0], passages));
                rows.filter(|(_, counts)| *counts).for_each(|((exact, rounded), _)| fidelity.add(exact, rounded));
            }
        }
        Ok(fidelities)
    }
}

/// Every `stride`th token of `parts`.
fn sample_of(walks: [&Walk; 2], parts: Range<usize>, stride: usize) -> Sample {
    let mut sample = Sample::default();
    for part in parts {
        let residuals = walks[0].residual(part).zip(walks[1].residual(part));
        let residuals = residuals.map(|((wanted, scale), (reached, _))| ([wanted, reached], scale));
        sample.extend(walks.map(|walk| walk.inputs(part)), residuals, stride);
    }
    sample
}
