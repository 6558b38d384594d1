//! `runner bench`: the speed of passes, without loading, sampling or speculation.

use std::time::Instant;

use anyhow::Result;
use clap::value_parser;
use graph::{Batch, Node, Session};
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

pub fn run(args: &Args) -> Result<()> {
    let mut engine = Engine::load(&args.model, Resolver::plain()?)?;
    let (adapters, weights) = (engine.adapters.get(None)?.0, engine.model.weight_bytes() as f64);
    let tokens: Vec<_> = (0..args.n_prompt).map(|index| index * 7919 % engine.model.vocabulary_size() as u32).collect();
    let (mut prompts, mut passes, mut reads) = (Vec::new(), vec![Vec::new(); args.widths.len()], Vec::new());
    let session = engine.scheduler.session();
    // The first pass maps the weights.
    time(session, &[session.prompt(&adapters, &tokens[..1])])?;
    for _ in 0..args.repetitions {
        let mut tip = session.prompt(&adapters, &tokens);
        prompts.push(time(session, std::slice::from_ref(&tip))?);
        for &token in tokens.iter().cycle().take(args.n_gen as usize) {
            let mut chain = Vec::new();
            for (&width, times) in args.widths.iter().zip(&mut passes) {
                chain = std::iter::successors(Some(tip.child(token)), |node| Some(node.child(token)))
                    .take(width as usize)
                    .collect();
                times.push(time(session, &chain)?);
            }
            tip = chain.swap_remove(0);
        }
        reads.push(read_bandwidth(&engine.pool));
    }
    let (prompt_rate, bandwidth) = (f64::from(args.n_prompt) / median(prompts), median(reads));
    let passes: Vec<_> = args.widths.iter().zip(passes.into_iter().map(median)).collect();
    if args.json {
        let passes = passes.iter().map(
            |&(&width, time)| json!({"width": width, "ms": 1e3 * time, "tokens_per_second": f64::from(width) / time}),
        );
        let passes: Vec<_> = passes.collect();
        return print_line(
            json!({"prompt_tokens_per_second": prompt_rate, "decode": passes, "weight_bytes": weights, "memory_bytes_per_second": bandwidth}),
        );
    }
    print_line(format!("prompt, {} tokens: {prompt_rate:.1} tokens/s", args.n_prompt))?;
    for (&width, time) in passes {
        print_line(format!(
            "decode, {width} a pass: {:.1} tokens/s, {:.2} ms a pass, weights at {:.1} GB/s",
            f64::from(width) / time,
            1e3 * time,
            weights / time / 1e9
        ))?;
    }
    print_line(format!("memory: {:.1} GB/s on {} threads", bandwidth / 1e9, engine.pool.threads()))
}

/// Bytes a second that these threads can read from a buffer far larger than the caches.
fn read_bandwidth(pool: &graph::Pool) -> f64 {
    const CHUNK: usize = 1 << 20;
    let buffer = vec![1u8; 512 * CHUNK];
    let sweep = |_| {
        let began = Instant::now();
        pool.run(buffer.len() / CHUNK, |chunk| {
            _ = std::hint::black_box(kernels::touch_lines(&buffer[chunk * CHUNK..][..CHUNK]))
        });
        buffer.len() as f64 / began.elapsed().as_secs_f64()
    };
    median((0..9).map(sweep).collect())
}
