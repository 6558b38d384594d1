//! The command line as a whole, and the command that it asks for. Help, completions and the man page come from here.

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use kernels::Isa;

use crate::args::{RunArgs, compat};
use crate::commands::{bench, check, completions, convert, diff, eval, generate, inspect, perplexity, serve, tokenize};
use crate::exit::{self, Ending, Result};
use crate::{log, stdout};

const EXAMPLES: &str = "\
Runs language models and encoder-decoders, with LoRA adapters, and gives the tokens that transformers gives.

Examples:
  runner -hf google/flan-t5-small -p \"translate English to German: The house is wonderful.\"
  runner -m model.gguf --lora adapter.gguf -p \"Once upon a time\" -n 64 --temp 0
  runner -m model.gguf -cnv
  runner -m model.gguf --batch prompts.jsonl -o results.jsonl
  runner eval test.csv --lora tuned/ --template 'Ticket: {{ body }}' --chat --expect team --labels auto --vs --no-lora
  runner convert my-finetune/ -o model.gguf --outtype q8_0";

const EXIT_CODES: &str = "\
llama.cpp's short flags work as shown in brackets, and long flags also take underscores.
Exit codes: 0 done, 1 error, 2 wrong usage, 3 a check or some rows failed, 130 interrupted.";

#[derive(Parser)]
#[command(name = "runner", about = EXAMPLES, after_help = EXIT_CODES)]
#[command(args_conflicts_with_subcommands = true, args_override_self = true, arg_required_else_help = false)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
    /// Print only errors to stderr
    #[arg(long, global = true, help_heading = "Logs")]
    log_disable: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Convert a model or an adapter to GGUF or to another type, or merge adapters into a model
    Convert(convert::Args),
    /// Measure how often a model is right on your rows, and compare checkpoints and quantisations
    Eval(Box<eval::Args>),
    /// Serve a model and its adapters over OpenAI's API
    Serve(Box<serve::Args>),
    /// Run a suite of smoke tests
    Check(check::Args),
    /// Say why two set-ups, or one and transformers, give different output
    Diff(Box<diff::Args>),
    /// Print a text's tokens
    Tokenize(tokenize::Args),
    /// Print a GGUF file's metadata and tensors
    Inspect(inspect::Args),
    /// Measure prompt and decoding speed
    Bench(bench::Args),
    /// Measure perplexity on a text, as llama.cpp does
    Perplexity(perplexity::Args),
    /// Print shell completions or the man page
    Completions(completions::Args),
}

fn command() -> clap::Command {
    let features = ggml::cpu_features().join(" ");
    let release = env!("CARGO_PKG_VERSION");
    let revision = env!("RUNNER_REVISION");
    let kernels = Isa::best().name();
    let version =
        format!("{release} ({revision})\nggml {} built for: {features}\nrunner's kernels: {kernels}", ggml::version());
    compat::show_short_forms(Cli::command().version(version))
}

/// Follows `RUNNER_KERNELS`, which is for measuring and testing: no choice changes a result.
fn choose_kernels() -> Result<()> {
    let Some(wanted) = std::env::var_os("RUNNER_KERNELS").filter(|name| !name.is_empty()) else { return Ok(()) };
    // A name lists the extensions, and the last one tells it from the others.
    let short_name = |isa: &Isa| isa.name().rsplit(' ').next().unwrap_or_default();
    let available = Isa::available();
    let Some(isa) = available.iter().find(|isa| wanted.eq_ignore_ascii_case(short_name(isa))) else {
        let names: Vec<_> = available.iter().map(short_name).collect();
        return Err(exit::usage(format!("RUNNER_KERNELS is {wanted:?}, and this CPU has: {}", names.join(", "))));
    };
    isa.prefer();
    Ok(())
}

pub fn run(words: Vec<OsString>) -> Result<Ending> {
    choose_kernels()?;
    let command = command();
    let words = compat::translate(&command, words)?;
    let matches = match command.try_get_matches_from(&words) {
        Err(help) if !help.use_stderr() => return stdout::print(help.to_string()).map(|()| Ending::Done),
        parsed => parsed.unwrap_or_else(|error| error.exit()),
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if cli.log_disable {
        log::disable();
    }
    ggml::check_cpu().map_err(|error| engine::Error::Input(error.to_string()))?;
    ggml::on_fatal_error(exit::for_fatal_error);
    ggml::on_error_log(|line| log::always(format_args!("ggml: {line}")));
    match cli.command {
        None => return generate::run(&cli.run),
        Some(Command::Eval(_)) => return eval::run(&words),
        Some(Command::Check(args)) => return check::run(args),
        Some(Command::Diff(_)) => return diff::run(&words),
        Some(Command::Convert(args)) => convert::run(args)?,
        Some(Command::Serve(args)) => serve::run(*args, matches.subcommand().map_or(&matches, |(_, own)| own))?,
        Some(Command::Tokenize(args)) => tokenize::run(&args)?,
        Some(Command::Inspect(args)) => inspect::run(args)?,
        Some(Command::Bench(args)) => bench::run(&args)?,
        Some(Command::Perplexity(_)) => perplexity::run(&words)?,
        Some(Command::Completions(args)) => completions::run(&args, self::command())?,
    }
    Ok(Ending::Done)
}
