//! `runner convert`.

use std::path::PathBuf;

use engine::show_memory;
use jobs::{Conversion, OutType};

use crate::args::AdapterArgs;
use crate::exit::Result;
use crate::observer;

#[derive(clap::Args)]
pub struct Args {
    /// A folder that transformers or PEFT saved, a hub id, or a GGUF file
    #[arg(required_unless_present_any = ["lora", "lora_scaled"])]
    source: Option<PathBuf>,
    /// The GGUF file to write
    #[arg(short, long, alias = "outfile", value_name = "FILE")]
    output: PathBuf,
    /// f32, f16, bf16, q8_0, q4_0, q4_k_m, q5_k_m, q6_k, or auto to keep the source's types
    #[arg(long, value_name = "TYPE", default_value = "auto")]
    outtype: OutType,
    /// An adapter's base model: a GGUF file or a folder; by default the one that its configuration names
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["lora", "lora_scaled"])]
    base: Option<PathBuf>,
    /// Threads; by default, all usable cores
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_THREADS", default_value = "-1", hide_default_value = true, value_parser = clap::value_parser!(i64).range(-1..))]
    threads: i64,
    // These are merged into the model.
    #[command(flatten)]
    adapters: AdapterArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut conversion = Conversion::default();
    conversion.source = args.source;
    conversion.adapters = args.adapters.list()?;
    conversion.base = args.base;
    conversion.threads = usize::try_from(args.threads).ok().filter(|&threads| threads > 0);
    conversion.access = observer::access();
    let bytes = conversion.run(&args.output, args.outtype)?;
    note!("wrote {} ({})", args.output.display(), show_memory(bytes));
    Ok(())
}
