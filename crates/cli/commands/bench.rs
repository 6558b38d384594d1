//! `runner bench`: the speed of passes, without loading, sampling or speculation.

use std::time::Instant;

use anyhow::Result;
use clap::value_parser;
use gguf::Gguf;
use graph::{Adapters, Batch, Node, Pool, Session};
use serde_json::json;

use crate::args::ModelArgs;
use crate::engine::Engine;
use crate::files::print_line;
use crate::settings::Resolver;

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

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Seconds for a pass that reads each of `nodes`.
fn time(session: &mut Session, nodes: &[Node]) -> Result<f64> {
    let (began, mut batch) = (Instant::now(), Batch::default());
    nodes.iter().for_each(|node| _ = batch.read(node));
    session.forward(&batch)?;
    Ok(began.elapsed().as_secs_f64())
}

/// Bytes a second at which these threads read the model's tensors when they do nothing else with them.
fn read_rate(pool: &Pool, file: &Gguf) -> f64 {
    let (began, tensors) = (Instant::now(), file.tensors().iter().map(|tensor| tensor.data()));
    kernels::touch(pool, tensors.clone());
    tensors.map(|data| data.len() as f64).sum::<f64>() / began.elapsed().as_secs_f64()
}

/// One kind of pass, and its times. The kinds take turns, so that a noisy minute hits them all alike.
struct Series {
    width: usize,
    adapted: bool,
    seconds: Vec<f64>,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.refuse_draft_model("bench")?;
    let mut engine = Engine::load(&args.model, Resolver::plain()?)?;
    let (adapters, adapted, weights) =
        (engine.adapters.get(None)?.0, !engine.adapters.defaults.is_empty(), engine.model.weight_bytes() as f64);
    let tokens: Vec<_> = (0..args.n_prompt).map(|index| index * 7919 % engine.model.vocabulary_size() as u32).collect();
    let kinds = args
        .widths
        .iter()
        .map(|&width| (width as usize, adapted))
        .chain(adapted.then_some((args.widths[0] as usize, false)));
    let mut all: Vec<_> = kinds.map(|(width, adapted)| Series { width, adapted, seconds: Vec::new() }).collect();
    let (session, mut prompts, mut reads) = (engine.scheduler.session(), Vec::new(), Vec::new());
    // This maps the weights.
    read_rate(&engine.pool, &engine.file);
    for _ in 0..args.repetitions {
        let mut tips = [session.prompt(&Adapters::default(), &tokens), session.prompt(&adapters, &tokens)];
        prompts.push(time(session, &tips[usize::from(adapted)..][..1])?);
        if adapted {
            time(session, &tips[..1])?;
        }
        for &token in tokens.iter().cycle().take(args.n_gen as usize) {
            let mut next = tips.clone();
            for Series { width, adapted, seconds } in &mut all {
                let first = tips[usize::from(*adapted)].child(token);
                let chain: Vec<_> =
                    std::iter::successors(Some(first), |node| Some(node.child(token))).take(*width).collect();
                seconds.push(time(session, &chain)?);
                next[usize::from(*adapted)] = chain[0].clone();
            }
            tips = next;
            // The CPU's rate is no yardstick for a device, which would only wait while it is taken.
            if reads.is_empty() || session.offload().is_none() {
                reads.push(read_rate(&engine.pool, &engine.file));
            }
        }
    }
    let (prompt_rate, bandwidth) = (f64::from(args.n_prompt) / median(prompts), median(reads));
    let passes = all.into_iter().map(|series| (series.width, series.adapted, median(series.seconds)));
    if args.json {
        let pass = |(width, adapted, time): (usize, bool, f64)| json!({"width": width, "adapters": adapted, "ms": 1e3 * time, "tokens_per_second": width as f64 / time});
        return print_line(json!({
            "prompt_tokens_per_second": prompt_rate,
            "decode": passes.map(pass).collect::<Vec<_>>(),
            "weight_bytes": weights,
            "memory_bytes_per_second": bandwidth,
        }));
    }
    print_line(format!("prompt, {} tokens: {prompt_rate:.1} tokens/s", args.n_prompt))?;
    for (width, with_adapters, time) in passes {
        let (label, rate) = (if with_adapters == adapted { "" } else { " without adapters" }, width as f64 / time);
        print_line(format!(
            "decode, {width} a pass{label}: {rate:.1} tokens/s, {:.2} ms a pass, weights at {:.1} GB/s",
            1e3 * time,
            weights / time / 1e9
        ))?;
    }
    print_line(format!("only reading the weights: {:.1} GB/s with -t {}", bandwidth / 1e9, engine.pool.threads()))
}
