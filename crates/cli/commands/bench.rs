//! `runner bench`: the speed of passes, without loading, sampling or speculation.

use clap::value_parser;
use engine::{PassTime, Workload};
use serde_json::json;

use crate::args::ModelArgs;
use crate::exit::Result;
use crate::stdout::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// Tokens in the prompt
    #[arg(short = 'p', long, value_name = "N", default_value = "512", value_parser = value_parser!(u32).range(1..=1 << 17))]
    n_prompt: u32,
    /// Passes to time after the prompt
    #[arg(short = 'n', long, value_name = "N", default_value = "64", value_parser = value_parser!(u32).range(1..=1 << 17))]
    n_gen: u32,
    /// Tokens in each of those passes; a list takes turns, pass by pass
    #[arg(long, value_name = "N,N", default_value = "1", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=512))]
    widths: Vec<u32>,
    /// Times to repeat it all; the median is reported
    #[arg(short, long, value_name = "N", default_value = "3", value_parser = value_parser!(u32).range(1..))]
    repetitions: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let engine = args.model.setup_without_draft("bench")?.load()?;
    let widths = args.widths.iter().map(|&width| width as usize).collect();
    let workload = Workload { prompt_tokens: args.n_prompt, passes: args.n_gen, widths, repetitions: args.repetitions };
    let speeds = engine.benchmark(workload)?;
    let prompt_rate = f64::from(args.n_prompt) / speeds.prompt_seconds;
    let weight_bytes = speeds.weight_bytes as f64;
    let rate = |pass: &PassTime| pass.width as f64 / pass.seconds;
    if args.json {
        let describe = |pass: &PassTime| {
            let ms = 1e3 * pass.seconds;
            json!({"width": pass.width, "adapters": pass.has_adapters, "ms": ms, "tokens_per_second": rate(pass)})
        };
        return print_line(json!({
            "prompt_tokens_per_second": prompt_rate,
            "decode": speeds.passes.iter().map(describe).collect::<Vec<_>>(),
            "weight_bytes": weight_bytes,
            "memory_bytes_per_second": speeds.memory_bytes_per_second,
        }));
    }
    print_line(format!("prompt, {} tokens: {prompt_rate:.1} tokens/s", args.n_prompt))?;
    for pass in &speeds.passes {
        let label = if pass.has_adapters || engine.default_adapters().is_empty() { "" } else { " without adapters" };
        print_line(format!(
            "decode, {} a pass{label}: {:.1} tokens/s, {:.2} ms a pass, weights at {:.1} GB/s",
            pass.width,
            rate(pass),
            1e3 * pass.seconds,
            weight_bytes / pass.seconds / 1e9
        ))?;
    }
    let bandwidth = speeds.memory_bytes_per_second / 1e9;
    print_line(format!("only reading the weights: {bandwidth:.1} GB/s with -t {}", speeds.threads))
}
