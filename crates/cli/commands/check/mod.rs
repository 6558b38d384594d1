//! `runner check`: smoke tests for models and adapters.

mod expect;
mod junit;
mod outcome;
mod suite;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use engine::{Engine, Record};
use files::{Audience, Kind, WholeFile};

use self::outcome::{Outcome, Verdict};
use self::suite::{Case, Suite};
use crate::args::ModelArgs;
use crate::exit::Exit;
use crate::input::LEDGER;
use crate::{foreground, rows, signals, spelling, stdout};

#[derive(clap::Args)]
pub struct Args {
    /// The suite, a TOML file
    suite: PathBuf,
    /// Record the outputs as the expected text, tokens and log-probabilities
    #[arg(long)]
    update: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    // -m or -hf runs every case on that model instead, and --lora with those adapters.
    #[command(flatten)]
    model: ModelArgs,
}

struct Runner<'a> {
    flags: &'a ModelArgs,
    folder: &'a Path,
    /// The model that the last case ran on, which the next mostly wants too, and its name.
    loaded: Option<(String, Engine)>,
}

impl Runner<'_> {
    fn engine_for(&mut self, case: &Case) -> Result<Engine> {
        let mut args = self.flags.clone();
        if !args.source.is_named_by_flag() {
            args.source.model = case.model.clone();
            args.source.hf_repo = case.hub_model.clone();
        }
        let name = args.source.name()?;
        // Another model is freed before this one is loaded.
        let engine = match self.loaded.take().filter(|(known, _)| *known == name) {
            Some((_, engine)) => engine,
            None => args.builder()?.load()?,
        };
        self.loaded = Some((name, engine.clone()));
        Ok(engine)
    }

    fn run(&mut self, case: &Case) -> Result<Record> {
        let engine = self.engine_for(case)?;
        let mut written = case.row.clone();
        if !engine.default_adapters().is_empty() || self.flags.no_lora {
            written.adapters = None;
        }
        let mut row = rows::open(written, &engine, self.folder)?;
        row.settings.logprobs = Some(true);
        row.fallback_seed = Some(rows::derive_seed(0, &case.name));
        Ok(foreground::run(&engine, engine.prepare(row)?, |_| Ok(()))?.into_result()?)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut suite = Suite::read(&args.suite)?;
    let junit = args.junit.as_deref().map(|path| LEDGER.claim(path, Kind::JUnit)).transpose()?;
    let mut runner = Runner { flags: &args.model, folder: files::folder_of(&args.suite), loaded: None };
    let before = suite.to_text();
    let mut outcomes = Vec::new();
    for index in 0..suite.cases.len() {
        let began = Instant::now();
        let mut changes = Vec::new();
        let problems = runner.run(&suite.cases[index]).and_then(|record| {
            if args.update {
                changes = suite.cases[index].expect.changes(&record);
                suite.record(index, &record);
            }
            suite.cases[index].expect.problems(&record)
        });
        let (verdict, label, details) = match problems {
            _ if signals::is_interrupted() => return Err(Exit::Interrupted.into()),
            Ok(problems) if problems.is_empty() => (Verdict::Passed, "ok", String::new()),
            Ok(problems) => (Verdict::Failed, "FAILED", problems.join("\n")),
            Err(error) => (Verdict::Error, "ERROR", spelling::describe(&error, spelling::as_key_and_flag)),
        };
        let name = suite.cases[index].name.clone();
        let lines = changes.iter().chain([&details]).flat_map(|paragraph| paragraph.lines());
        let indented: String = lines.map(|line| format!("\n       {line}")).collect();
        stdout::report(format!("{label:<7}{name}{indented}"))?;
        outcomes.push(Outcome { name, verdict, details, seconds: began.elapsed().as_secs_f64() });
    }
    let signals = signals::defer();
    if suite.to_text() != before {
        WholeFile::begin(&args.suite, Audience::OWNER)?.fill(suite.to_text().as_bytes())?;
        note!("updated {}", args.suite.display());
    }
    if let Some(output) = junit {
        let mut xml = Vec::new();
        junit::write(&mut xml, &args.suite.to_string_lossy(), &outcomes)?;
        output.begin()?.fill(&xml)?;
    }
    drop(signals);
    let failed = outcomes.iter().filter(|outcome| outcome.verdict != Verdict::Passed).count();
    stdout::report(format!("{} passed, {failed} failed", outcomes.len() - failed))?;
    if failed > 0 { Err(Exit::Failed(format!("{failed} of {} cases failed", outcomes.len())).into()) } else { Ok(()) }
}
