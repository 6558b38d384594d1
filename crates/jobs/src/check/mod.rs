//! Smoke tests for models and adapters.

mod expect;
mod junit;
pub(crate) mod outcome;
mod suite;

use std::path::PathBuf;
use std::time::Instant;

use engine::{Engine, Error, Record, Task};
use files::{Audience, Kind, WholeFile};

use self::outcome::{Outcome, Verdict};
use self::suite::{Case, Suite};
use crate::errors::Result;
use crate::setup::{ModelSource, Setup};
use crate::{notes, rows};

/// A run of a suite of smoke tests.
#[non_exhaustive]
pub struct Check {
    /// A TOML file.
    pub suite: PathBuf,
    /// Whether to record the outputs there, as what is expected.
    pub update: bool,
    /// Where to write the results as JUnit XML.
    pub junit: Option<PathBuf>,
    /// If it has a model or adapters, every case runs with those in place of its own.
    pub setup: Setup,
    /// Whether to leave out the adapters that the suite names.
    pub without_adapters: bool,
    /// The GGUF file to take from the repositories that the suite names.
    pub hub_file: Option<String>,
}

impl Check {
    /// For the suite as it is.
    pub fn new(suite: impl Into<PathBuf>) -> Self {
        let setup = Setup::default();
        Self { suite: suite.into(), update: false, junit: None, setup, without_adapters: false, hub_file: None }
    }

    /// Runs each case, and calls `after_case` as soon as it has ended.
    pub fn run(&self, mut after_case: impl FnMut(&Outcome) -> Result<()>) -> Result<Vec<Outcome>> {
        let access = &self.setup.access;
        let mut suite = Suite::read(&self.suite, access)?;
        let junit = self.junit.as_deref().map(|path| access.ledger.claim(path, Kind::JUnit)).transpose()?;
        let before = suite.to_text();
        let mut loaded = None;
        let mut outcomes = Vec::new();
        for index in 0..suite.cases.len() {
            let began = Instant::now();
            let mut changes = Vec::new();
            let problems = self.run_case(&suite.cases[index], &mut loaded).and_then(|record| {
                if self.update {
                    changes = suite.cases[index].expect.changes(&record);
                    suite.record(index, &record);
                }
                suite.cases[index].expect.problems(&record, access)
            });
            let (verdict, details) = match problems {
                Ok(problems) if problems.is_empty() => (Verdict::Passed, String::new()),
                Ok(problems) => (Verdict::Failed, problems.join("\n")),
                Err(error) => (Verdict::Error, error.spelled(notes::in_row(access))),
            };
            let name = suite.cases[index].name.clone();
            let seconds = began.elapsed().as_secs_f64();
            after_case(outcomes.push_mut(Outcome { name, verdict, details, changes, seconds }))?;
        }
        let _writing = access.observer.begin(Task::Write);
        if suite.to_text() != before {
            WholeFile::begin(&self.suite, Audience::OWNER)?.fill(suite.to_text().as_bytes())?;
            access.observer.note(&format!("updated {}", self.suite.display()));
        }
        if let Some(output) = junit {
            let mut xml = Vec::new();
            junit::write(&mut xml, &self.suite.to_string_lossy(), &outcomes)?;
            output.begin()?.fill(&xml)?;
        }
        Ok(outcomes)
    }

    /// `loaded` is the model that the last case ran on, which this one mostly wants too.
    fn run_case(&self, case: &Case, loaded: &mut Option<(ModelSource, Engine)>) -> Result<Record> {
        let mut model = self.setup.model.clone().unwrap_or(case.model.clone());
        match (&mut model, &self.hub_file) {
            (ModelSource::Hub { file, .. }, Some(name)) => *file = Some(name.clone()),
            (_, Some(_)) => {
                return Err(Error::setting("{hf_file} names a file of a repository, and this model is a path"));
            }
            (_, None) => {}
        }
        // Another model is freed before this one is loaded.
        let engine = match loaded.take().filter(|(known, _)| *known == model) {
            Some((_, engine)) => engine,
            None => Setup { model: Some(model.clone()), ..self.setup.clone() }.load()?,
        };
        let (_, engine) = loaded.insert((model, engine));
        let mut written = case.row.clone();
        if !self.setup.adapters.is_empty() || self.without_adapters {
            written.adapters = None;
        }
        let mut row = rows::open(written, engine, files::folder_of(&self.suite), &self.setup.access)?;
        // A case has no data of its own.
        if let Some(key) = row.meta.keys().next() {
            refuse!("{key} is not a setting for a text generator");
        }
        row.settings.logprobs = Some(true);
        row.fallback_seed = Some(rows::derive_seed(0, &case.name));
        engine.complete(row)
    }
}
