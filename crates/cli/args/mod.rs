//! The command line. Help, completions and the man page all come from these definitions.

mod compat;
mod model;
mod prompt;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::model::{ModelArgs, SourceArgs};
pub use self::prompt::PromptArgs;
use crate::commands::{batch, bench, chat, check, completions, convert, diff, inspect, perplexity, tokenize};
use crate::exit::Exit;
use crate::settings::Settings;

const EXAMPLES: &str = "\
Runs Llama-family and T5 models, with LoRA adapters, and gives the tokens that transformers gives.

Examples:
  runner -hf google/flan-t5-small -p \"translate English to German: The house is wonderful.\"
  runner -m model.gguf --lora adapter.gguf -p \"Once upon a time\" -n 64 --temp 0
  runner -m model.gguf -cnv
  runner -m model.gguf --batch prompts.jsonl -o results.jsonl
  runner convert my-finetune/ -o model.gguf --outtype q8_0";

const EXIT_CODES: &str = "\
llama.cpp's short flags work as shown in brackets, and long flags also take underscores.
Exit codes: 0 done, 1 error, 2 wrong usage, 3 a check or some rows failed, 130 interrupted.";

#[derive(Parser)]
#[command(name = "runner", about = EXAMPLES, after_help = EXIT_CODES)]
#[command(args_conflicts_with_subcommands = true, args_override_self = true, arg_required_else_help = false)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: RunArgs,
    /// Print only errors to stderr
    #[arg(long, global = true, help_heading = "Logs")]
    pub log_disable: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Convert a Hugging Face model or a PEFT adapter to GGUF, or a GGUF to another type
    Convert(convert::Args),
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

/// A model, a prompt and how to generate.
#[derive(Args)]
pub struct Setup {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub prompt: PromptArgs,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub setup: Setup,
    /// Print one JSON record instead of the text
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Print the prompt before the generated text
    #[arg(long, help_heading = "Output")]
    pub display_prompt: bool,
    /// Where a batch's records go, instead of stdout
    #[arg(short, long, value_name = "FILE", requires = "batch", help_heading = "Batch")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub batch: batch::Args,
    #[command(flatten)]
    pub chat: chat::Args,
    /// Print each setting and where it came from
    #[arg(short, long, alias = "log-verbose", help_heading = "Logs")]
    pub verbose: bool,
    /// Print the prompt's tokens
    #[arg(long, help_heading = "Logs")]
    pub verbose_prompt: bool,
    /// Print the devices that this build can use
    #[arg(long, help_heading = "Devices")]
    pub list_devices: bool,
}

pub struct Parsed {
    pub cli: Cli,
    /// Of the subcommand, if there is one. They tell given flags from defaults.
    pub matches: ArgMatches,
    /// The words, in clap's spelling.
    pub words: Vec<OsString>,
}

pub fn command() -> clap::Command {
    let features = ggml::cpu_features().join(" ");
    let (release, revision, kernels) = (env!("CARGO_PKG_VERSION"), env!("RUNNER_REVISION"), graph::Isa::best().name());
    let version =
        format!("{release} ({revision})\nggml {} built for: {features}\nrunner's kernels: {kernels}", ggml::version());
    compat::show_short_forms(Cli::command().version(version))
}

pub fn parse(words: Vec<OsString>) -> Result<Parsed> {
    let command = command();
    let words = compat::translate(&command, words)?;
    let mut matches = match command.try_get_matches_from(&words) {
        Err(help) if !help.use_stderr() => return crate::files::print(help.to_string()).and(Err(Exit::Done.into())),
        parsed => parsed?,
    };
    let cli = Cli::from_arg_matches(&matches)?;
    if cli.log_disable {
        crate::log::disable();
    }
    Ok(Parsed { cli, matches: matches.remove_subcommand().map_or(matches, |(_, inner)| inner), words })
}
