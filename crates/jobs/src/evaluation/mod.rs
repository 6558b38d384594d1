//! How often each set-up is right on some rows, and which differences are more than noise.

pub(crate) mod contender;
mod gates;
mod grading;
mod judge;
pub(crate) mod options;
mod outcome;
mod prompts;
mod replies;
mod retrieval;
mod running;
mod stored;
mod survey;
mod tallies;

use std::path::{Path, PathBuf};
use std::time::Instant;

use engine::{Access, AdapterChoice, Engine, Error, Task};
use eval::{InputFile, Provenance, Report};
use files::{Kind, Output};

use self::contender::{Contender, Entrant};
use self::grading::Grading;
use self::judge::Judge;
use self::options::Evaluation;
use self::prompts::FirstRows;
use self::retrieval::Index;
use self::running::Runner;
use self::stored::Stored;
use self::survey::Survey;
use self::tallies::Tallies;
use crate::data_file::DataFile;
use crate::errors::{Context, Result};
use crate::rows::{self, Noted, RowMaker};
use crate::setup::Setup;
use crate::sink;

/// What an evaluation has found.
#[non_exhaustive]
pub struct Findings {
    /// Each set-up's figures, and its comparison with the baseline.
    pub report: Report,
    /// A line for each bound that a set-up has missed, and for each set-up with rows that failed.
    pub shortfalls: Vec<String>,
    page: Option<Output>,
    data: PathBuf,
    title: String,
    command: Option<String>,
    access: Access,
}

impl Findings {
    /// The figures as a table for people.
    pub fn table(&self) -> String {
        eval::table(&self.report)
    }

    /// The report as HTML. This reads every input again, for its hash.
    pub fn page(&self) -> Result<String> {
        let mut files = Vec::new();
        for path in self.access.ledger.inputs().iter().filter(|path| path.is_file()) {
            files.push(described(
                path,
                if *path == self.data { self.title.clone() } else { path.display().to_string() },
            )?);
        }
        Ok(eval::html(&self.report, &self.title, &Provenance { command: self.command.clone(), files })?)
    }

    /// Writes that, if the evaluation has named a file for it. A failure here loses no figures.
    pub fn write_page(&self) -> Result<()> {
        let Some(output) = &self.page else { return Ok(()) };
        let page = self.page()?;
        let _writing = self.access.observer.begin(Task::Write);
        output.begin()?.fill(page.as_bytes())?;
        self.access.observer.note(&format!("wrote {}", output.path().display()));
        Ok(())
    }
}

fn described(path: &Path, name: String) -> Result<InputFile> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let read = std::fs::File::open(path).and_then(|mut file| std::io::copy(&mut file, &mut hasher));
    let bytes = read.context(|| format!("{} cannot be read", path.display()))?;
    Ok(InputFile { path: name, bytes, hash: format!("{:016x}", hasher.digest()) })
}

enum Loaded {
    Model(Engine, Vec<Entrant>),
    Records(Box<Stored>),
}

fn open_adapters(entrant: &Entrant, engine: &Engine) -> Result<Option<Vec<AdapterChoice>>> {
    entrant.adapters.as_ref().map(|listed| rows::open_adapters(listed, engine)).transpose()
}

impl Evaluation {
    /// Runs it. Every set-up is loaded before any runs, so that a mistyped name costs no time.
    pub fn run(&self) -> Result<Findings> {
        let access = &self.access;
        self.check()?;
        let recipes: Vec<_> =
            self.contenders.iter().map(|contender| contender.recipe(self.answers())).collect::<Result<_>>()?;
        [&self.data].into_iter().chain(&self.corpus).try_for_each(|path| access.ledger.note_text(path))?;
        let output = self.output.as_deref().map(|path| access.ledger.claim(path, sink::kind_of(path))).transpose()?;
        let page = self.page.as_deref().map(|path| access.ledger.claim(path, Kind::Report)).transpose()?;
        let survey = Survey::new(self, &recipes[0])?;
        let all_loaded: Vec<_> = self.contenders.iter().map(|contender| self.load(contender)).collect::<Result<_>>()?;
        let judges = all_loaded.iter().map(|loaded| self.first_judge(loaded, &survey));
        let judges: Vec<_> = judges.collect::<Result<_>>()?;
        self.check_suits(&judges)?;

        let mut tallies = Tallies::new(self, &survey, output.as_ref())?;
        let noted = &Noted::default();
        for ((loaded, recipe), judge) in all_loaded.into_iter().zip(&recipes).zip(&judges) {
            let file = &DataFile::new(&self.data, recipe, &self.reading, access).up_to(self.limit);
            match loaded {
                Loaded::Records(stored) => {
                    _ = tallies.add(stored.name(), judge, |take| stored.run(file, recipe, judge, take))?
                }
                Loaded::Model(engine, entrants) => {
                    let base_seed = rows::base_seed(&engine).unwrap_or(0);
                    let maker =
                        &RowMaker { engine: &engine, access, recipe, base_seed, purpose: None, shared: None, noted };
                    let is_first = tallies.list.is_empty();
                    for (later, entrant) in (0..entrants.len()).rev().zip(entrants) {
                        let adapters = open_adapters(&entrant, &engine)?;
                        let first_rows = FirstRows::read(maker, file, &adapters)?;
                        // A run's last checkpoint knows its form best.
                        if is_first && later == 0 && matches!(judge, Judge::Generated(_)) {
                            first_rows.check_form();
                        }
                        let began = Instant::now();
                        let mut judge = Judge::new(&engine, &adapters, self, &survey)?;
                        if let Judge::Search(model, index) = &mut judge {
                            *index = Some(Index::new(maker, &adapters, model.head(), file, self.corpus.as_deref())?);
                        }
                        let runner = Runner { maker, adapters, judge: &judge };
                        let tally = tallies.add(entrant.name, &judge, |take| runner.run(file, take))?;
                        tally.time = Some(began.elapsed());
                        tally.first_prompt = first_rows.first_prompt();
                    }
                }
            }
        }
        // The figures are worth more than the table.
        let unwritten = tallies.finish().err().map(|error| error.to_string());
        let report = Report::new(tallies.list)?;
        let mut shortfalls = gates::shortfalls(self, &report);
        shortfalls.extend(unwritten);
        let (title, command) =
            (self.data_name.clone().unwrap_or(self.data.display().to_string()), self.command.clone());
        Ok(Findings { report, shortfalls, page, data: self.data.clone(), title, command, access: access.clone() })
    }

    fn setups(&self) -> impl Iterator<Item = &Setup> {
        self.contenders.iter().filter_map(|contender| match contender {
            Contender::Model { setup, .. } => Some(&**setup),
            Contender::Records(_) => None,
        })
    }

    /// `setup` as it runs here.
    fn completed(&self, setup: &Setup) -> Setup {
        let first = self.setups().next().unwrap_or(setup);
        let mut setup = setup.clone().or_model_of(first);
        setup.access.observer = self.access.observer.clone();
        setup.access.ledger = self.access.ledger.clone();
        setup
    }

    fn check(&self) -> Result<()> {
        if self.contenders.is_empty() {
            return Err(Error::Argument("there is no set-up to evaluate".into()));
        }
        let has_labels = self.labels.is_some();
        for setup in self.setups() {
            contender::check_settings(setup, has_labels, self.output.is_some())?;
            self.completed(setup).source()?;
        }
        if self.expect.is_none() && self.setups().count() < self.contenders.len() {
            return Err(Error::setting(
                "{records} needs {expect}, because {batch} shows a model the answers that are in `messages`",
            ));
        }
        if !self.margins.is_empty() && self.contenders.len() < 2 {
            return Err(Error::setting("{margin} needs a second set-up, after {vs}"));
        }
        if self.output.is_some() && self.output == self.page {
            return Err(Error::setting("{output} needs a file of its own"));
        }
        Ok(())
    }

    /// That of the first line that `loaded` has in the result.
    fn first_judge(&self, loaded: &Loaded, survey: &Survey) -> Result<Judge> {
        match loaded {
            Loaded::Model(engine, entrants) => Judge::new(engine, &open_adapters(&entrants[0], engine)?, self, survey),
            Loaded::Records(stored) => {
                match Grading::of_record(&stored.first_result, self.labels.as_ref(), &survey.classes)? {
                    Some(grading) => Ok(Judge::Classified(grading)),
                    None => survey.labels().map(Judge::Generated),
                }
            }
        }
    }

    /// Refuses the options that these set-ups' answers have no use for.
    fn check_suits(&self, judges: &[Judge]) -> Result<()> {
        for kind in judges.iter().map(Judge::kind) {
            if let Some(bound) =
                self.min.iter().chain(&self.max).chain(&self.margins).find(|bound| !bound.metric.applies(kind))
            {
                return Err(Error::Argument(format!("there is no {} for {}", bound.metric.key(), kind.noun())));
            }
        }
        if self.corpus.is_some() && !judges.iter().any(|judge| matches!(judge, Judge::Search(..))) {
            return Err(Error::setting("{corpus} needs an embedder, and rows whose right answers are passages"));
        }
        Ok(())
    }

    fn load(&self, contender: &Contender) -> Result<Loaded> {
        match contender {
            Contender::Records(paths) => Stored::open(paths, &self.access).map(|stored| Loaded::Records(stored.into())),
            Contender::Model { setup, remark, .. } => {
                let has_own_model =
                    setup.model.is_some() && self.setups().next().is_some_and(|first| first.model != setup.model);
                let (engine, entrants) = contender::load(self.completed(setup), remark, has_own_model)?;
                Ok(Loaded::Model(engine, entrants))
            }
        }
    }
}
