//! `runner check`.

use std::path::PathBuf;

use jobs::{Check, Outcome, Verdict};

use crate::args::{ModelArgs, from_variable};
use crate::exit::{Ending, Result};
use crate::stdout;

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

pub fn run(Args { suite, update, junit, mut model }: Args) -> Result<Ending> {
    let mut check = Check::new(suite);
    if !model.source.is_named_by_flag() {
        // A variable does not outrank the suite.
        model.source.model = None;
        model.source.hf_repo = None;
        check.hub_file = model.source.hf_file.take().filter(|name| !from_variable("LLAMA_ARG_HF_FILE", name));
    }
    check.setup = model.setup()?;
    check.without_adapters = model.no_lora;
    check.update = update;
    check.junit = junit;
    let outcomes = check.run(show)?;
    let failed = outcomes.iter().filter(|outcome| outcome.verdict != Verdict::Passed).count();
    stdout::report(format!("{} passed, {failed} failed", outcomes.len() - failed))?;
    Ok(Ending::failed_if(failed > 0, format!("{failed} of {} cases failed", outcomes.len())))
}

fn show(outcome: &Outcome) -> Result<()> {
    let label = match outcome.verdict {
        Verdict::Passed => "ok",
        Verdict::Failed => "FAILED",
        Verdict::Error => "ERROR",
    };
    let lines = outcome.changes.iter().chain([&outcome.details]).flat_map(|paragraph| paragraph.lines());
    let indented: String = lines.map(|line| format!("\n       {line}")).collect();
    stdout::report(format!("{label:<7}{}{indented}", outcome.name))
}
