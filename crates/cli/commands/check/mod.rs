//! `runner check`: smoke tests for models and adapters.

mod expect;
mod junit;
mod suite;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail};

use self::suite::{Case, Suite};
use super::batch::derive_seed;
use crate::args::ModelArgs;
use crate::engine::Engine;
use crate::exit::Exit;
use crate::record::Record;
use crate::settings::Resolver;
use crate::{files, signals};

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

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    Failed,
    Error,
}

struct Outcome {
    name: String,
    verdict: Verdict,
    details: String,
    seconds: f64,
}

/// The model that the last case ran on, which the next mostly wants too.
struct Runner<'a> {
    flags: &'a ModelArgs,
    folder: &'a Path,
    loaded: Option<(String, Engine)>,
}

impl Runner<'_> {
    fn run(&mut self, case: &Case) -> Result<Record> {
        let mut args = self.flags.clone();
        if !args.source.is_named_by_flag() {
            (args.source.model, args.source.hf_repo) = case.model.clone();
        }
        // Adapters are loaded with the model, because some of them change it.
        let mut row = case.row.clone();
        if let Some(loras) = row.loras.take().filter(|_| args.lora.is_empty() && args.lora_scaled.is_empty()) {
            args.lora_scaled = loras.iter().map(|lora| format!("{}:{}", lora.path.display(), lora.scale)).collect();
        }
        let key = format!("{} {:?}", args.source.name()?, args.loras()?);
        let kept = self.loaded.take().filter(|(known, _)| *known == key).map(|(_, engine)| engine);
        let engine = kept.map_or_else(|| Engine::load(&args, Resolver::plain()?), Ok)?;
        let engine = &mut self.loaded.insert((key, engine)).1;
        let prepared = engine.prepare(&row, self.folder, || derive_seed(0, &case.name))?;
        let record = engine.run(prepared, |_| Ok(()))?;
        match &record.error {
            Some(error) => bail!("{error}"),
            None => Ok(record),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    args.junit.iter().try_for_each(|junit| files::protect(junit, &[&args.suite]))?;
    let mut suite = Suite::read(&args.suite, Resolver::plain()?.spellings())?;
    let mut runner = Runner { flags: &args.model, folder: files::folder_of(&args.suite), loaded: None };
    let (before, mut outcomes) = (suite.to_text(), Vec::new());
    for index in 0..suite.cases.len() {
        let began = Instant::now();
        let problems = runner.run(&suite.cases[index]).and_then(|record| {
            if args.update {
                suite.record(index, &record);
            }
            suite.cases[index].expect.problems(&record)
        });
        let (verdict, label, details) = match problems {
            _ if signals::is_interrupted() => return Err(Exit::Interrupted.into()),
            Ok(problems) if problems.is_empty() => (Verdict::Passed, "ok", String::new()),
            Ok(problems) => (Verdict::Failed, "FAILED", problems.join("\n")),
            Err(error) => (Verdict::Error, "ERROR", format!("{error:#}")),
        };
        let name = suite.cases[index].name.clone();
        files::report(format!(
            "{label:<7}{name}{}",
            details.lines().map(|line| format!("\n       {line}")).collect::<String>()
        ))?;
        outcomes.push(Outcome { name, verdict, details, seconds: began.elapsed().as_secs_f64() });
    }
    if suite.to_text() != before {
        files::write_atomically(&args.suite, |out| Ok(out.write_all(suite.to_text().as_bytes())?))?;
        note!("updated {}", args.suite.display());
    }
    if let Some(path) = &args.junit {
        files::write_atomically(path, |out| Ok(junit::write(out, &args.suite.to_string_lossy(), &outcomes)?))?;
    }
    let failed = outcomes.iter().filter(|outcome| outcome.verdict != Verdict::Passed).count();
    files::report(format!("{} passed, {failed} failed", outcomes.len() - failed))?;
    if failed > 0 { Err(Exit::Failed(format!("{failed} of {} cases failed", outcomes.len())).into()) } else { Ok(()) }
}
