//! One module for each thing that `runner` can be asked to do.

pub mod batch;
pub mod bench;
pub mod chat;
pub mod check;
pub mod completions;
pub mod convert;
pub mod diff;
mod generate;
pub mod inspect;
pub mod perplexity;
pub mod tokenize;

use anyhow::Result;

use crate::args::{Command, Parsed};

pub fn run(Parsed { cli, matches, words }: Parsed) -> Result<()> {
    ggml::check_cpu()?;
    ggml::on_fatal_error(crate::exit::for_fatal_error);
    match cli.command {
        None => generate::run(&cli.run, &matches),
        Some(Command::Convert(args)) => convert::run(&args),
        Some(Command::Check(args)) => check::run(&args),
        Some(Command::Diff(_)) => diff::run(words),
        Some(Command::Tokenize(args)) => tokenize::run(&args),
        Some(Command::Inspect(args)) => inspect::run(args),
        Some(Command::Bench(args)) => bench::run(&args),
        Some(Command::Perplexity(args)) => perplexity::run(&args),
        Some(Command::Completions(args)) => completions::run(&args),
    }
}
