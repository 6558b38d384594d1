//! `runner perplexity`.

use std::ffi::OsString;
use std::path::PathBuf;

use jobs::Perplexity;

use crate::args::{ModelArgs, variation};
use crate::exit::Result;
use crate::{input, stdout};

#[derive(clap::Args)]
pub struct Args {
    /// The text
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Tokens in a chunk
    #[arg(short, long, value_name = "N", default_value = "512", value_parser = clap::value_parser!(u32).range(4..))]
    ctx_size: u32,
    /// Score only the first N chunks
    #[arg(long, value_name = "N")]
    chunks: Option<std::num::NonZeroUsize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also measure how far another set-up is from this one, as in: -m f32.gguf -f TEXT --vs -m q8_0.gguf --precise
    #[arg(long)]
    vs: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(words: &[OsString]) -> Result<()> {
    let (args, other) = variation::two_sides::<Args>(words, &["--file", "--ctx-size", "--chunks", "--json"])?;
    let setup = args.model.setup_without_draft("perplexity")?;
    let other = other.map(|other| other.model.setup_without_draft("perplexity")).transpose()?;
    let perplexity = Perplexity { chunk_tokens: args.ctx_size as usize, max_chunks: args.chunks };
    let scores = perplexity.run(&input::read_prompt(&args.file)?, &setup, other)?;
    if args.json { stdout::print_line(scores.to_json()) } else { stdout::print_line(scores) }
}
