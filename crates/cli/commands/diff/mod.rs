//! `runner diff`: why do two outputs differ?

mod causes;
mod comparison;
mod side;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::ArgMatches;
use engine::{Engine, Origin, Prompt, Row, Setting};

use self::comparison::Comparison;
use self::side::Observed;
use crate::args::{Setup, variation};
use crate::exit::usage;

const DEFAULT_TOKENS: i64 = 64;

#[derive(clap::Args)]
pub struct Args {
    /// B is set-up A with the flags after this one changed, as in: -m f32.gguf -p TEXT --vs -m q4.gguf
    #[arg(long)]
    vs: bool,
    /// B is this record, from scripts/record_transformers.py or from --json --logprobs
    #[arg(long, value_name = "FILE", conflicts_with = "vs", required_unless_present = "vs")]
    record: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
}

/// Parses a whole command line that asks for `diff`.
type Parser = fn(Vec<OsString>) -> Result<(Box<Args>, ArgMatches)>;

/// `first` is A, if this is B.
fn load(words: Vec<OsString>, parse: Parser, first: Option<&Args>) -> Result<(Box<Args>, Engine)> {
    let (mut args, matches) = parse(words)?;
    let flags = &args.setup.settings;
    if !flags.continuations.is_empty() || flags.flag_needing_record().is_some_and(|flag| flag != "--logprobs") {
        return Err(usage(
            "diff compares generations, and has no use for --continuation, --top-logprobs or --prompt-logprobs",
        ));
    }
    if let Some(first) = first {
        args.setup.model.base_of = first.setup.model.adapter_naming_base()?;
    }
    let settings = args.setup.settings(&matches, false)?;
    Setup::check_reasoning_applies(&settings)?;
    let engine = args.setup.model.builder()?.settings(settings).load()?;
    Ok((args, engine))
}

pub fn run(words: &[OsString], parse: Parser) -> Result<()> {
    let end_of_a = words.iter().position(|word| word == "--vs").map_or(words.len(), |at| at + 1);
    let (first, changes) = words.split_at(end_of_a);
    let (args, engine) = load(first.to_vec(), parse, None)?;
    let recorded = args.record.as_deref().map(Observed::read).transpose()?;
    let row = row_for_a(&args, &engine, recorded.as_ref())?;
    let a = Observed::generate(&engine, row.clone())?.with_candidates(&engine)?;
    if let Some(b) = recorded {
        return Comparison { engine, other: None, row, a, b }.explain();
    }

    let (args, other) = load(variation::changed(first, changes), parse, Some(&args))?;
    let mut row_of_b = row.clone();
    if let Some(text) = args.setup.prompt.given()? {
        row_of_b.prompt = Prompt::Text(text);
    }
    if other.settings().origin(Setting::NPredict) != Origin::Default {
        row_of_b.settings.n_predict = None;
    }
    let b = Observed::generate(&other, row_of_b)?.with_candidates(&other)?;
    Comparison { engine, other: Some(other), row, a, b }.explain()
}

/// What the flags leave open of the prompt, the length and the seed comes from B's record, if there is one.
fn row_for_a(args: &Args, engine: &Engine, recorded: Option<&Observed>) -> Result<Row> {
    let mut row = Row::new(match (args.setup.prompt.given()?, recorded) {
        (Some(text), _) => Prompt::Text(text),
        (None, Some(Observed { prompt: Some(text), .. })) => Prompt::Text(text.clone()),
        (None, Some(b)) => Prompt::Tokens(b.prompt_tokens.clone()),
        (None, None) => Prompt::Text(args.setup.prompt.read()?),
    });
    let stated = |setting: Setting| recorded?.settings.get(setting.name())?.as_i64();
    if engine.settings().origin(Setting::NPredict) == Origin::Default {
        let length = recorded.map_or(DEFAULT_TOKENS, |b| b.tokens.len() as i64);
        row.settings.n_predict = Some(stated(Setting::NPredict).unwrap_or(length));
    }
    row.fallback_seed = Some(stated(Setting::Seed).unwrap_or(0).max(0) as u32);
    Ok(row)
}
