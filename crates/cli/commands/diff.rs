//! `runner diff`.

use std::ffi::OsString;
use std::path::PathBuf;

use jobs::{Diff, Other};

use crate::args::{SetupArgs, variation};
use crate::exit::{Ending, Result};
use crate::{input, stdout};

#[derive(clap::Args)]
pub struct Args {
    /// B is set-up A with the flags after this one changed, as in: -m f32.gguf -p TEXT --vs -m q4.gguf
    #[arg(long)]
    vs: bool,
    /// B is this record, from scripts/record_transformers.py or from --json --logprobs
    #[arg(long, value_name = "FILE", conflicts_with = "vs", required_unless_present = "vs")]
    record: Option<PathBuf>,
    #[command(flatten)]
    setup: SetupArgs,
}

pub fn run(words: &[OsString]) -> Result<Ending> {
    let (Args { setup: a, record, .. }, b) = variation::two_sides::<Args>(words, &[])?;
    let setup = a.for_a_prompt()?;
    setup.source()?;
    let diff = match b {
        Some(Args { setup: b, .. }) => {
            // Stdin can be read only once.
            let has_own_prompt = b.prompt != a.prompt;
            let other = Other::Setup {
                setup: b.for_a_prompt()?.into(),
                prompt: if has_own_prompt { b.prompt.given()? } else { None },
            };
            Diff { setup, prompt: Some(a.prompt.read()?), other }
        }
        None => {
            let path = record.unwrap_or_default();
            let other = Other::Record { name: path.display().to_string(), text: input::read_text(&path)? };
            Diff { setup, prompt: a.prompt.given()?, other }
        }
    };
    let explanation = diff.run()?;
    stdout::report(explanation.text)?;
    Ok(Ending::failed_if(!explanation.is_same, "the outputs differ"))
}
