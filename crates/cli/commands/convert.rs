//! `runner convert`.

use std::path::PathBuf;

use engine::show_memory;
use jobs::{Calibration, CalibrationData, Conversion, OutType};

use crate::args::{AdapterArgs, PromptArgs, ReadingArgs, SettingArgs, TemplateArgs};
use crate::exit::{Result, usage};
use crate::observer;

#[derive(clap::Args)]
pub struct Args {
    /// A folder that transformers or PEFT saved, a hub id, or a GGUF file
    #[arg(required_unless_present_any = ["lora", "lora_scaled"])]
    source: Option<PathBuf>,
    /// The GGUF file to write
    #[arg(short, long, alias = "outfile", value_name = "FILE")]
    output: PathBuf,
    /// f32, f16, bf16, one of llama.cpp's mixes such as q8_0, q4_k_m or iq4_xs, or auto to keep the source's types
    #[arg(long, value_name = "TYPE", default_value = "auto")]
    outtype: OutType,
    /// An adapter's base model: a GGUF file or a folder; by default the one that its configuration names
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["lora", "lora_scaled"])]
    base: Option<PathBuf>,
    /// Threads; by default, all usable cores
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_THREADS", default_value = "-1", hide_default_value = true, value_parser = clap::value_parser!(i64).range(-1..))]
    threads: i64,
    /// Round the weights on these rows, which are read as by eval, or on a .txt file; with auto the model writes its own
    #[arg(long, value_name = "FILE|auto")]
    calibration: Option<PathBuf>,
    /// The most tokens to calibrate on [default: 16384]
    #[arg(long, value_name = "N", requires = "calibration")]
    calibration_tokens: Option<usize>,
    /// The column of right answers in those rows; by default `completion`, or the last of `messages`
    #[arg(long, value_name = "COLUMN", requires = "calibration")]
    expect: Option<String>,
    #[command(flatten)]
    template: TemplateArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    /// Round the weights by an importance matrix from llama-imatrix instead
    #[arg(long, value_name = "FILE", conflicts_with = "calibration")]
    imatrix: Option<PathBuf>,
    // These are merged into the model.
    #[command(flatten)]
    adapters: AdapterArgs,
    #[command(flatten)]
    settings: SettingArgs<true>,
}

pub fn run(args: Args) -> Result<()> {
    let mut conversion = Conversion::default();
    if let Some(path) = args.calibration {
        let data = if path.as_os_str() == "auto" { CalibrationData::Auto } else { CalibrationData::File(path) };
        let calibration = conversion.calibration.insert(Calibration::new(data));
        calibration.tokens = args.calibration_tokens.unwrap_or(calibration.tokens);
        calibration.template = args.template.source(&PromptArgs::default())?;
        calibration.reading = args.reading.reading();
        calibration.expect = args.expect;
        calibration.settings = args.settings.layers(&PromptArgs::default())?;
    } else if args.template.is_given() || args.reading.is_given() || args.settings.is_given() {
        return Err(usage(
            "--template, --encoding, --split and the flags of a chat say how to read the rows of --calibration, and need it",
        ));
    }
    conversion.imatrix = args.imatrix;
    conversion.source = args.source;
    conversion.adapters = args.adapters.list()?;
    conversion.base = args.base;
    conversion.threads = usize::try_from(args.threads).ok().filter(|&threads| threads > 0);
    conversion.access = observer::access();
    let bytes = conversion.run(&args.output, args.outtype)?;
    note!("wrote {} ({})", args.output.display(), show_memory(bytes));
    Ok(())
}
