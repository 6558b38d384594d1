//! `runner diff`: why do two outputs differ?

mod causes;
mod side;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};
use text::Tokenizer;

use self::side::{Observed, logprobs};
use super::tokenize::show;
use crate::args::{self, Command, Setup};
use crate::engine::Engine;
use crate::exit::Exit;
use crate::files::report;
use crate::row::{Prompt, Row};
use crate::settings::Resolver;

/// Log-probabilities this close count as the same.
const TOLERANCE: f32 = 0.002;
const CANDIDATES: usize = 5;
const DEFAULT_TOKENS: usize = 64;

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

fn load(words: Vec<OsString>) -> Result<(Box<Args>, Engine)> {
    let args::Parsed { cli: args::Cli { command: Some(Command::Diff(args)), .. }, matches, .. } = args::parse(words)?
    else {
        unreachable!("the words begin with diff")
    };
    let engine = Engine::load(&args.setup.model, Resolver::new(&args.setup.settings, &args.setup.prompt, &matches)?)?;
    Ok((args, engine))
}

/// B's words: A's, less the model and the adapters if B names its own, and then B's.
fn second_words(first: &[OsString], changes: &[OsString]) -> Vec<OsString> {
    let group = |word: &OsString| {
        let groups = [["--model=", "--hf-repo="], ["--lora=", "--lora-scaled="]];
        groups.iter().position(|flags| flags.iter().any(|flag| word.as_encoded_bytes().starts_with(flag.as_bytes())))
    };
    let is_kept = |word: &&OsString| group(word).is_none() || changes.iter().all(|change| group(change) != group(word));
    first.iter().filter(is_kept).chain(changes).cloned().collect()
}

pub fn run(words: Vec<OsString>) -> Result<()> {
    let (first, changes) =
        words.split_at(words.iter().position(|word| word == "--vs").map_or(words.len(), |at| at + 1));
    let (args, mut engine) = load(first.to_vec())?;
    let recorded = args.record.as_deref().map(Observed::read).transpose()?;
    let stored_prompt = recorded
        .as_ref()
        .map(|b| b.prompt.clone().map_or_else(|| Prompt::Tokens(b.prompt_tokens.clone()), Prompt::Text));
    let mut row = Row::new(match (args.setup.prompt.given()?, stored_prompt) {
        (Some(text), _) => Prompt::Text(text),
        (None, stored) => stored.map_or_else(|| args.setup.prompt.read().map(Prompt::Text), Ok)?,
    });
    if engine.resolver.origin("n_predict") == "the default" {
        let length = recorded
            .as_ref()
            .map_or(DEFAULT_TOKENS.into(), |b| b.settings.get("n_predict").cloned().unwrap_or(b.tokens.len().into()));
        row.settings.insert("n_predict".into(), length);
    }
    let seed = recorded.as_ref().and_then(|b| b.settings.get("seed")?.as_u64()).unwrap_or(0) as u32;
    let a = Observed::generate(&mut engine, &row, seed)?;
    let (b, other) = match recorded {
        Some(b) => (b, None),
        None => {
            let (args, mut other) = load(second_words(first, changes))?;
            row.prompt = args.setup.prompt.given()?.map_or(row.prompt, Prompt::Text);
            row.settings.retain(|name, _| other.resolver.origin(name) == "the default");
            (Observed::generate(&mut other, &row, seed)?, Some(other))
        }
    };
    Comparison { engine, other, a, b }.explain()
}

struct Comparison {
    engine: Engine,
    other: Option<Engine>,
    a: Observed,
    b: Observed,
}

impl Comparison {
    fn explain(mut self) -> Result<()> {
        let Self { a, b, engine, .. } = &self;
        let (size, shared) =
            (engine.model.vocabulary_size(), a.tokens.iter().zip(&b.tokens).take_while(|(a, b)| a == b).count());
        if b.prompt_tokens.is_empty() || b.prompt_tokens.iter().chain(&b.tokens).any(|&token| token as usize >= size) {
            bail!("B has no prompt, or tokens outside A's vocabulary, so it is another model's");
        }
        let pairs = a.logprobs.iter().flatten().zip(b.logprobs.iter().flatten()).take(shared);
        let drift = pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        let prompt_cause = causes::prompt(&engine.tokenizer, &a.prompt_tokens, &b.prompt_tokens);
        let (same_tokens, count) = (a.tokens == b.tokens, a.tokens.len());
        let same = prompt_cause.is_none() && same_tokens && drift <= TOLERANCE;
        if same {
            report(format!("same: {count} tokens, with log-probabilities within {drift:.6}"))?;
        } else {
            report(format!("cause: {}", prompt_cause.map_or_else(|| self.cause(), Ok)?))?;
            if same_tokens {
                report(format!("the {count} tokens are the same, with log-probabilities up to {drift:.4} apart"))
            } else {
                self.show_fork(shared)
            }?;
        }
        self.show_agreement()?;
        if same { Ok(()) } else { Err(Exit::Failed("the outputs differ".into()).into()) }
    }

    /// With equal prompts: a setting, the adapter, or else the arithmetic.
    fn cause(&mut self) -> Result<String> {
        let (a, b) = (&self.a.settings, &self.b.settings);
        let settings = causes::settings(a, b);
        if !settings.is_empty() {
            return Ok(format!("the settings: {}", settings.join("; ")));
        }
        if let Some(cause) = causes::adapter_scale(&mut self.engine, &self.b)? {
            return Ok(cause);
        }
        if causes::misfit(&mut self.engine, &self.b, 1.0)? <= TOLERANCE && self.b.logprobs.is_some() {
            let sampled = a.get("temp").and_then(|temp| temp.as_f64()) > Some(0.0);
            let why = if sampled {
                "random draws differ between programs; compare with --temp 0"
            } else {
                "two candidates nearly tie, or a rule that B does not state"
            };
            return Ok(format!("the choice of token, not the model: {why}"));
        }
        let differing = causes::ARITHMETIC.into_iter().filter_map(|name| {
            let other = b.get(name).filter(|other| Some(*other) != a.get(name))?;
            Some(format!("; {name} is {} in A and {other} in B", a.get(name)?))
        });
        Ok(format!("the weights or their precision{}", differing.collect::<String>()))
    }

    /// The first token that differs, with each side's best candidates there.
    fn show_fork(&mut self, at: usize) -> Result<()> {
        report(format!("the first {at} tokens are the same; then:"))?;
        let recorded = self.b.top_logprobs.as_ref().and_then(|steps| steps.get(at).cloned());
        let tokenizer = self.engine.tokenizer.clone();
        for (label, side, engine) in [("A", &self.a, Some(&mut self.engine)), ("B", &self.b, self.other.as_mut())] {
            let mut best = recorded.clone().filter(|_| label == "B");
            if let Some(engine) = engine.filter(|_| at < side.tokens.len()) {
                engine.replay(None, &side.prompt_tokens, &side.tokens[..=at], |_, logits| {
                    best = Some(kernels::top_k(&logprobs(logits), CANDIDATES))
                })?;
            }
            report(describe_choice(&tokenizer, label, side.tokens.get(at).copied(), &best.unwrap_or_default()))?;
        }
        Ok(())
    }

    /// How alike two set-ups' predictions are along A's output.
    fn show_agreement(&mut self) -> Result<()> {
        let size = self.engine.model.vocabulary_size();
        let Some(other) =
            self.other.as_mut().filter(|other| other.model.vocabulary_size() == size && !self.a.tokens.is_empty())
        else {
            return Ok(());
        };
        let (tokens, mut first) = (&self.a.tokens[..self.a.tokens.len().min(512)], std::collections::VecDeque::new());
        self.engine.replay(None, &self.a.prompt_tokens, tokens, |_, logits| first.push_back(logprobs(logits)))?;
        let (mut agreed, mut divergences) = (0, Vec::new());
        other.replay(None, &self.b.prompt_tokens, tokens, |_, logits| {
            let (p, q) = (first.pop_front().unwrap_or_default(), logprobs(logits));
            agreed += usize::from(kernels::argmax(&p) == kernels::argmax(&q));
            divergences.push(p.iter().zip(&q).map(|(p, q)| f64::from(p.exp() * (p - q))).sum::<f64>().max(0.0));
        })?;
        let (count, largest) = (tokens.len(), divergences.iter().copied().fold(0.0, f64::max));
        report(format!(
            "top-1 agreement along A's output: {agreed} of {count} ({:.1}%)",
            100.0 * agreed as f64 / count as f64
        ))?;
        report(format!(
            "KL divergence from A to B: mean {:.6}, largest {largest:.6}",
            divergences.iter().sum::<f64>() / count as f64
        ))
    }
}

fn describe_choice(tokenizer: &Tokenizer, label: &str, chosen: Option<u32>, best: &[(u32, f32)]) -> String {
    let Some(chosen) = chosen else { return format!("{label} has ended") };
    let margin = best
        .first()
        .zip(best.get(1))
        .map(|(first, second)| format!("; the margin between its best two is {:.4}", first.1 - second.1));
    let candidates: String =
        best.iter().map(|&(token, logprob)| format!("\n  {logprob:9.4} {}", show(tokenizer, token))).collect();
    format!("{label} chose {}{}{candidates}", show(tokenizer, chosen).trim(), margin.unwrap_or_default())
}
