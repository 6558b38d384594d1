//! `runner perplexity`, by llama.cpp's method: whole chunks, each scored on its second half.

use std::path::PathBuf;

use anyhow::{Result, bail};
use text::Encoding;

use crate::args::ModelArgs;
use crate::{files, log};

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
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.model.refuse_draft_model("perplexity")?;
    let text = files::read_prompt(&args.file)?;
    let size = args.ctx_size as usize;
    let engine = args.model.builder()?.load()?;
    if engine.model().has_encoder() {
        bail!(
            "perplexity needs a decoder-only model: an encoder-decoder scores a target for a source, not a running text"
        );
    }
    let encode = |text| engine.tokenizer().encode(text, Encoding { bos: true, eos: false, parse_special: false });
    let tokens = encode(&text)?;
    let bos = encode("")?;
    let chunks: Vec<_> = tokens.chunks_exact(size).take(args.chunks.map_or(usize::MAX, usize::from)).collect();
    if chunks.is_empty() {
        bail!("the text has {} tokens, less than one chunk of {size}; give more text, or lower -c", tokens.len());
    }
    let bar = log::bar("{wide_bar} {pos}/{len} chunks, {eta} left", String::new(), Some(chunks.len() as u64));
    let mut surprises = Vec::new();
    for chunk in bar.wrap_iter(chunks.iter()) {
        let (read, scored) = chunk.split_at(size / 2 + 1);
        let surprise = |token, logits: &[f32]| f64::from(kernels::log_sum_exp(logits) - logits[token as usize]);
        surprises.extend(engine.score(None, &[&bos, &read[bos.len()..]].concat(), scored, surprise)?);
    }
    let count = surprises.len() as f64;
    let mean = surprises.iter().sum::<f64>() / count;
    let variance = surprises.iter().map(|surprise| (surprise - mean).powi(2)).sum::<f64>() / count;
    let error = mean.exp() * (variance / (count - 1.0).max(1.0)).sqrt();
    if args.json {
        return files::print_line(serde_json::json!({
            "perplexity": mean.exp(),
            "standard_error": error,
            "tokens": surprises.len(),
            "chunks": chunks.len(),
        }));
    }
    files::print_line(format!(
        "perplexity: {:.4} +/- {error:.4} over {count} tokens in {} chunks",
        mean.exp(),
        chunks.len()
    ))
}
