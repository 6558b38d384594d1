//! `runner tokenize`.

use engine::Error;
use text::{Encoding, Tokenizer};

use crate::args::{PromptArgs, SourceArgs};
use crate::exit::Result;
use crate::stdout::print;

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
    let file = args.source.open()?;
    let failure = |cause: text::Error| Error::Model { name: file.name.clone(), cause: Box::new(cause.into()) };
    let tokenizer = Tokenizer::load(&file.gguf.metadata).map_err(failure)?;
    for note in tokenizer.notes() {
        note!("note: {note}");
    }
    let encoding = Encoding { bos: !args.no_bos, eos: true, parse_special: !args.no_parse_special };
    let tokens = tokenizer.encode(&args.prompt.read()?, encoding)?;
    if args.ids {
        return print(format!("{tokens:?}\n"));
    }
    print(tokens.iter().map(|&token| tokenizer.show(token) + "\n").collect::<String>())
}
