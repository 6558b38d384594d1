//! `runner tokenize`.

use anyhow::{Context, Result};
use text::{Encoding, Tokenizer};

use crate::args::{PromptArgs, SourceArgs};
use crate::files::print;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array of ids, instead of a line for each token
    #[arg(long)]
    ids: bool,
    /// Add no BOS token
    #[arg(long)]
    no_bos: bool,
    /// Read the text of special tokens as ordinary text
    #[arg(long)]
    no_parse_special: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    prompt: PromptArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let tokenizer = Tokenizer::load(&args.source.open()?.metadata).with_context(|| args.source.failure())?;
    crate::engine::show_notes(&tokenizer.notes());
    let tokens = tokenizer.encode(
        &args.prompt.read()?,
        Encoding { bos: !args.no_bos, eos: true, parse_special: !args.no_parse_special },
    )?;
    print(if args.ids {
        format!("{tokens:?}\n")
    } else {
        tokens.iter().map(|&token| show(&tokenizer, token) + "\n").collect()
    })
}

/// A token's id and its text, with bytes that are not whole characters escaped.
pub fn show(tokenizer: &Tokenizer, token: u32) -> String {
    let bytes = tokenizer.bytes(token);
    let text: String = bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii()))
        .collect();
    format!("{token:>6} \"{text}\"")
}
