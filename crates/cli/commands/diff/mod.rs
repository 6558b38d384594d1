//! `runner diff`: why do two outputs differ?

mod causes;
mod side;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::Value;
use text::Tokenizer;

use self::side::{Observed, TOLERANCE, logprobs};
use super::tokenize::show;
use crate::args::{self, Command, Setup};
use crate::engine::Engine;
use crate::exit::Exit;
use crate::files::report;
use crate::row::{Prompt, Row};
use crate::settings::Resolver;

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
    let resolver = Resolver::new(&args.setup.settings, &args.setup.prompt, &matches)?;
    resolver.check_flags(args.setup.model.model_draft.is_some(), false)?;
    resolver.check_reasoning_applies()?;
    let engine = Engine::load(&args.setup.model, resolver)?;
    Ok((args, engine))
}

/// B's words: A's, less the model and the adapters if B names its own, and then B's.
fn second_words(first: &[OsString], changes: &[OsString]) -> Vec<OsString> {
    let group = |word: &OsString| {
        let groups = [["--model=", "--hf-repo="], ["--lora=", "--lora-scaled="]];
        groups.iter().position(|flags| flags.iter().any(|flag| word.as_encoded_bytes().starts_with(flag.as_bytes())))
    };
    let is_kept = |word: &&OsString| group(word).is_none() || changes.iter().all(|change| group(change) != group(word));
    let names_a_model = changes.iter().any(|change| group(change) == Some(0));
    let is_of_the_old_model = |word: &OsString| names_a_model && word.as_encoded_bytes().starts_with(b"--hf-file=");
    first.iter().filter(is_kept).filter(|word| !is_of_the_old_model(word)).chain(changes).cloned().collect()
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
    let a = Observed::generate(&mut engine, &row, seed)?.with_candidates(&mut engine)?;
    let row_of_a = row.clone();
    let (b, other) = match recorded {
        Some(b) => (b, None),
        None => {
            let (args, mut other) = load(second_words(first, changes))?;
            row.prompt = args.setup.prompt.given()?.map_or(row.prompt, Prompt::Text);
            row.settings.retain(|name, _| other.resolver.origin(name) == "the default");
            (Observed::generate(&mut other, &row, seed)?.with_candidates(&mut other)?, Some(other))
        }
    };
    Comparison { engine, other, row: row_of_a, seed, a, b }.explain()
}

struct Comparison {
    engine: Engine,
    other: Option<Engine>,
    /// What A was given.
    row: Row,
    seed: u32,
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
            let causes: Vec<_> = prompt_cause.into_iter().chain(self.causes_beside_the_prompt()?).collect();
            report(format!("cause: {}", causes.join("\nand: ")))?;
            if same_tokens {
                report(format!("the {count} tokens are the same, with log-probabilities up to {drift:.4} apart"))
            } else {
                self.show_fork(shared)
            }?;
        }
        self.show_agreement()?;
        if same { Ok(()) } else { Err(Exit::Failed("the outputs differ".into()).into()) }
    }

    /// What is left to explain once A has B's prompt. A cause is named only if applying it to A gives B's result.
    fn causes_beside_the_prompt(&mut self) -> Result<Vec<String>> {
        let names = causes::settings(&self.a.settings, &self.b.settings);
        let settings = causes::describe_settings(&names, &self.a.settings, &self.b.settings);
        let mut causes = Vec::new();
        let tokens_differ = !self.gives_tokens_of_b(&[]);
        let settings_explain = tokens_differ && !names.is_empty() && self.gives_tokens_of_b(&names);
        if settings_explain {
            causes.push(format!("the settings: {settings}"));
        }
        let is_unexplained = tokens_differ && !settings_explain;
        let model_fits = causes::model_fits(&mut self.engine, &self.b)?;
        if !model_fits {
            let scale = causes::adapter_scale(&mut self.engine, &self.b)?;
            causes.push(scale.unwrap_or_else(|| self.weights()));
        } else if is_unexplained && self.b.logprobs.is_some() {
            let is_sampled =
                [&self.a, &self.b].iter().any(|side| side.settings.get("temp").and_then(Value::as_f64) > Some(0.0));
            let why = if is_sampled {
                "random draws differ between programs; compare with --temp 0"
            } else {
                "two candidates nearly tie, or a rule that B does not state"
            };
            causes.push(format!("the choice of token, not the model: {why}"));
        } else if is_unexplained {
            causes.push("unknown, because B has no log-probabilities; record it with --logprobs".into());
        }
        if is_unexplained && !names.is_empty() {
            causes.push(format!("these settings differ too, but do not explain it by themselves: {settings}"));
        }
        Ok(causes)
    }

    /// Whether A gives B's tokens when it has B's prompt, and B's values for the settings in `names`.
    fn gives_tokens_of_b(&mut self, names: &[String]) -> bool {
        let mut row = self.row.clone();
        if self.a.prompt_tokens != self.b.prompt_tokens {
            row.prompt = Prompt::Tokens(self.b.prompt_tokens.clone());
        } else if names.is_empty() {
            return self.a.tokens == self.b.tokens;
        }
        // All of A's own, so that changing one does not change the defaults of others.
        let is_setting = |name: &&String| self.engine.resolver.spellings().iter().any(|(_, known)| known == *name);
        for name in self.a.settings.keys().filter(is_setting) {
            let side = if names.contains(name) { &self.b } else { &self.a };
            if !side.settings[name].is_null() || names.contains(name) {
                row.settings.insert(name.clone(), side.settings[name].clone());
            }
        }
        Observed::generate(&mut self.engine, &row, self.seed).is_ok_and(|a| a.tokens == self.b.tokens)
    }

    fn weights(&self) -> String {
        let mut cause = String::from("the weights or their precision");
        for name in causes::ARITHMETIC {
            if let (Some(a), Some(b)) = (self.a.settings.get(name), self.b.settings.get(name))
                && a != b
            {
                cause += &format!("; {name} is {a} in A and {b} in B");
            }
        }
        cause
    }

    /// The first token that differs, with each side's best candidates there.
    fn show_fork(&mut self, at: usize) -> Result<()> {
        report(format!("the first {at} tokens are the same; then:"))?;
        for (label, side) in [("A", &self.a), ("B", &self.b)] {
            report(describe_choice(
                &self.engine.tokenizer,
                label,
                side.tokens.get(at).copied(),
                side.candidates_at(at),
            ))?;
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
