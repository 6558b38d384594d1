//! `runner perplexity`, by llama.cpp's method: whole chunks, each scored on its second half.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use engine::{Engine, Token};
use serde_json::{Value, json};
use text::Encoding;

use crate::agreement::{Agreement, logprobs};
use crate::args::{ModelArgs, variation};
use crate::exit::usage;
use crate::{input, log, stdout};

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
    /// Also measure how far another set-up is from this one, as in: -m f32.gguf -f TEXT --vs -m q8_0.gguf --precise
    #[arg(long)]
    vs: bool,
    #[command(flatten)]
    model: ModelArgs,
}

/// Parses a whole command line that asks for `perplexity`.
type Parser = fn(Vec<OsString>) -> Result<Args>;

pub fn run(words: &[OsString], parse: Parser) -> Result<()> {
    let mut sides = words.split(|word| word == "--vs");
    let first = sides.next().unwrap_or_default();
    let changes = sides.next();
    if sides.next().is_some() {
        return Err(usage("perplexity compares two set-ups, so it takes one --vs"));
    }
    // The flags about the text are for both sides, wherever they stand.
    let args = parse(words.to_vec())?;
    let is_of_the_text = |word: &&OsString| variation::is_one_of(word, &["--file", "--ctx-size", "--chunks"]);
    let first: Vec<_> =
        first.iter().chain(changes.unwrap_or_default().iter().filter(is_of_the_text)).cloned().collect();
    let model = parse(first.clone())?.model;
    let text = input::read_prompt(&args.file)?;
    let engine = load(&model)?;
    let mut other = None;
    if let Some(changes) = changes {
        let mut changed = parse(variation::changed(&first, changes))?.model;
        changed.base_of = model.adapter_naming_base()?;
        other = Some(load(&changed)?);
    }

    let chunks = chunks(&args, &engine, &text)?;
    if let Some(other) = &other {
        let has_same_vocabulary = other.model().vocabulary_size() == engine.model().vocabulary_size();
        ensure!(
            has_same_vocabulary && self::chunks(&args, other, &text)? == chunks,
            "the two models have different vocabularies, so their predictions cannot be compared"
        );
    }
    let bar = log::bar("{wide_bar} {pos}/{len} chunks, {eta} left", String::new(), Some(chunks.len() as u64));
    let mut scores = Scores::default();
    for chunk in bar.wrap_iter(chunks.iter()) {
        scores.add(&engine, other.as_ref(), chunk)?;
    }
    scores.print(chunks.len(), args.json)
}

fn load(args: &ModelArgs) -> Result<Engine> {
    args.refuse_draft_model("perplexity")?;
    let engine = args.builder()?.load()?;
    if engine.model().has_encoder() {
        bail!(
            "perplexity needs a decoder-only model: an encoder-decoder scores a target for a source, not a running text"
        );
    }
    Ok(engine)
}

/// Each chunk starts with BOS, if the model has one, in place of its first token.
fn chunks(args: &Args, engine: &Engine, text: &str) -> Result<Vec<Vec<Token>>> {
    let size = args.ctx_size as usize;
    let encode = |text| engine.tokenizer().encode(text, Encoding { bos: true, eos: false, parse_special: false });
    let tokens = encode(text)?;
    let bos = encode("")?;
    if tokens.len() < size {
        bail!("the text has {} tokens, less than one chunk of {size}; give more text, or lower -c", tokens.len());
    }
    let chunks = tokens.chunks_exact(size).take(args.chunks.map_or(usize::MAX, usize::from));
    Ok(chunks.map(|chunk| [&bos, &chunk[bos.len()..]].concat()).collect())
}

/// One entry for each scored token.
#[derive(Default)]
struct Scores {
    surprises: Vec<f64>,
    other_surprises: Vec<f64>,
    agreements: Vec<Agreement>,
}

impl Scores {
    fn add(&mut self, engine: &Engine, other: Option<&Engine>, chunk: &[Token]) -> Result<()> {
        let (read, scored) = chunk.split_at(chunk.len() / 2 + 1);
        let surprise = |token: Token, logits: &[f32]| f64::from(kernels::log_sum_exp(logits) - logits[token as usize]);
        let Some(other) = other else {
            self.surprises.extend(engine.score(None, read, scored, surprise)?);
            return Ok(());
        };
        let first =
            engine.score(None, read, scored, move |token, logits| (surprise(token, logits), logprobs(logits)))?;
        self.surprises.extend(first.iter().map(|(surprise, _)| surprise));
        let mut predictions = first.into_iter().map(|(_, prediction)| prediction);
        let compare = move |token, logits: &[f32]| {
            (surprise(token, logits), Agreement::of(&predictions.next().unwrap_or_default(), &logprobs(logits)))
        };
        for (surprise, agreement) in other.score(None, read, scored, compare)? {
            self.other_surprises.push(surprise);
            self.agreements.push(agreement);
        }
        Ok(())
    }

    fn print(&self, chunks: usize, as_json: bool) -> Result<()> {
        let tokens = self.surprises.len();
        let own = Estimate::of(&self.surprises).exponentiated();
        let mut summary =
            json!({"perplexity": own.value, "standard_error": own.error, "tokens": tokens, "chunks": chunks});
        let mut lines = format!("perplexity: {own:.4} over {tokens} tokens in {chunks} chunks");
        if !self.agreements.is_empty() {
            let other = Estimate::of(&self.other_surprises).exponentiated();
            let divergences: Vec<_> = self.agreements.iter().map(|agreement| agreement.divergence).collect();
            let divergence = Estimate::of(&divergences);
            let largest = divergences.iter().copied().fold(0.0, f64::max);
            let agreed =
                self.agreements.iter().filter(|agreement| agreement.has_same_best).count() as f64 / tokens as f64;
            summary["vs"] = json!({
                "perplexity": other.value,
                "standard_error": other.error,
                "kl_divergence": divergence.value,
                "kl_divergence_standard_error": divergence.error,
                "largest_kl_divergence": largest,
                "top_1_agreement": agreed,
            });
            lines += &format!("\nperplexity after --vs: {other:.4}");
            lines += &format!("\nKL divergence from the first: mean {divergence:.6}, largest {largest:.6}");
            lines += &format!("\ntop-1 agreement: {:.1}%", 100.0 * agreed);
        }
        stdout::print_line(if as_json { Value::to_string(&summary) } else { lines })
    }
}

/// A value with its standard error.
struct Estimate {
    value: f64,
    error: f64,
}

impl Estimate {
    /// The mean.
    fn of(samples: &[f64]) -> Self {
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / count;
        Self { value: mean, error: (variance / (count - 1.0).max(1.0)).sqrt() }
    }

    fn exponentiated(self) -> Self {
        let value = libm::exp(self.value);
        Self { value, error: value * self.error }
    }
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let digits = out.precision().unwrap_or(4);
        write!(out, "{:.digits$} +/- {:.digits$}", self.value, self.error)
    }
}
