//! How often each set-up is right on some rows, and which differences are more than noise.

pub(crate) mod contender;
mod grading;
mod judge;
pub(crate) mod options;
mod outcome;
mod replies;
mod retrieval;
mod running;
mod stored;
mod survey;
mod tallies;

use std::time::Instant;

use engine::{Access, AdapterChoice, Engine, Error, Task};
use eval::{Report, Tally};
use files::{Kind, Output};

use self::contender::{Contender, Entrant};
use self::grading::Grading;
use self::judge::Judge;
use self::options::Evaluation;
use self::retrieval::Index;
use self::running::Runner;
use self::stored::Stored;
use self::survey::Survey;
use self::tallies::Tallies;
use crate::data_file::DataFile;
use crate::errors::Result;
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
    title: String,
    access: Access,
}

impl Findings {
    /// The figures as a table for people.
    pub fn table(&self) -> String {
        eval::table(&self.report)
    }

    /// Writes the report as HTML, if the evaluation has named a file for that. A failure here loses no figures.
    pub fn write_page(&self) -> Result<()> {
        let Some(output) = &self.page else { return Ok(()) };
        let page = eval::html(&self.report, &self.title)?;
        let _writing = self.access.observer.begin(Task::Write);
        output.begin()?.fill(page.as_bytes())?;
        self.access.observer.note(&format!("wrote {}", output.path().display()));
        Ok(())
    }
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
            let file = &DataFile::new(&self.data, recipe, access);
            match loaded {
                Loaded::Records(stored) => {
                    _ = tallies.add(stored.name(), judge, |take| stored.run(file, recipe, judge, take))?
                }
                Loaded::Model(engine, entrants) => {
                    let base_seed = rows::base_seed(&engine).unwrap_or(0);
                    let maker = &RowMaker { engine: &engine, access, recipe, base_seed, purpose: None, noted };
                    for entrant in entrants {
                        let adapters = open_adapters(&entrant, &engine)?;
                        let began = Instant::now();
                        let mut judge = Judge::new(&engine, &adapters, self, &survey)?;
                        if let Judge::Search(model, index) = &mut judge {
                            *index = Some(Index::new(maker, &adapters, model.head(), file, self.corpus.as_deref())?);
                        }
                        let runner = Runner { maker, adapters, judge: &judge };
                        let tally = tallies.add(entrant.name, &judge, |take| runner.run(file, take))?;
                        tally.time = Some(began.elapsed());
                    }
                }
            }
        }
        let report = Report::new(tallies.list)?;
        let shortfalls = report.tallies().iter().flat_map(|tally| self.shortfalls(tally)).collect();
        Ok(Findings { report, shortfalls, page, title: self.data.display().to_string(), access: access.clone() })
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
        if self.output.is_some() && self.output == self.page {
            return Err(Error::setting("{output} needs a file of its own"));
        }
        Ok(())
    }

    /// That of the first line that `loaded` has in the result.
    fn first_judge(&self, loaded: &Loaded, survey: &Survey) -> Result<Judge> {
        match loaded {
            Loaded::Model(engine, entrants) => Judge::new(engine, &open_adapters(&entrants[0], engine)?, self, survey),
            Loaded::Records(stored) => match Grading::of_record(&stored.first_result, self.labels.as_ref())? {
                Some(grading) => Ok(Judge::Classified(grading)),
                None => survey.labels().map(Judge::Generated),
            },
        }
    }

    /// Refuses the options that these set-ups' answers have no use for.
    fn check_suits(&self, judges: &[Judge]) -> Result<()> {
        for kind in judges.iter().map(Judge::kind) {
            if let Some(bound) = self.min.iter().chain(&self.max).find(|bound| !bound.metric.applies(kind)) {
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

    fn shortfalls(&self, tally: &Tally) -> Vec<String> {
        let name = tally.name();
        let mut found = Vec::new();
        if tally.errors() > 0 {
            found.push(format!("{name}: {} rows failed, and count as wrong", tally.errors()));
        }
        for (bounds, side, sign) in [(&self.min, "below", 1.0), (&self.max, "above", -1.0)] {
            for bound in bounds {
                let key = bound.metric.key();
                match tally.value(bound.metric) {
                    Some(value) if sign * value >= sign * bound.value => {}
                    Some(value) => found.push(format!("{name}: {key} is {value:.4}, which is {side} {}", bound.value)),
                    None => found.push(format!("{name}: these rows give no {key}")),
                }
            }
        }
        found
    }
}
