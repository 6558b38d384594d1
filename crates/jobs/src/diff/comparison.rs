//! Says whether two outputs differ, and why.

use engine::{Engine, Prompt, Row, Setting};
use serde_json::Value;
use text::Tokenizer;

use super::causes;
use super::side::{Observed, TOLERANCE};
use crate::agreement::{Agreement, logprobs};
use crate::errors::Result;

/// All of A's log-probabilities at this many tokens are in memory at once.
const MAX_COMPARED: usize = 512;

/// Whether two outputs differ, and why.
#[derive(Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// Whether they have the same tokens, with nearly the same log-probabilities.
    pub is_same: bool,
    /// What was found, in lines for people.
    pub text: String,
}

pub(super) struct Comparison {
    pub engine: Engine,
    pub other: Option<Engine>,
    /// What A was given.
    pub row: Row,
    pub a: Observed,
    pub b: Observed,
}

impl Comparison {
    pub fn explain(&self) -> Result<Explanation> {
        let Self { a, b, engine, .. } = self;
        let size = engine.model().vocabulary_size();
        let shared = a.tokens.iter().zip(&b.tokens).take_while(|(a, b)| a == b).count();
        if b.prompt_tokens.is_empty() || b.prompt_tokens.iter().chain(&b.tokens).any(|&token| token as usize >= size) {
            refuse!("B has no prompt, or tokens outside A's vocabulary, so it is another model's");
        }
        let pairs = a.logprobs.iter().flatten().zip(b.logprobs.iter().flatten()).take(shared);
        let drift = pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        let prompt_cause = causes::prompt(engine.tokenizer(), &a.prompt_tokens, &b.prompt_tokens);
        let same_tokens = a.tokens == b.tokens;
        let count = a.tokens.len();
        let same = prompt_cause.is_none() && same_tokens && drift <= TOLERANCE;
        let mut lines = Vec::new();
        if same {
            lines.push(format!("same: {count} tokens, with log-probabilities within {drift:.6}"));
        } else {
            let causes: Vec<_> = prompt_cause.into_iter().chain(self.causes_beside_the_prompt()?).collect();
            lines.push(format!("cause: {}", causes.join("\nand: ")));
            if same_tokens {
                lines.push(format!("the {count} tokens are the same, with log-probabilities up to {drift:.4} apart"));
            } else {
                lines.extend(self.fork(shared));
            }
        }
        lines.extend(self.agreement()?);
        Ok(Explanation { is_same: same, text: lines.join("\n") })
    }

    /// What is left to explain once A has B's prompt. A cause is named only if applying it to A gives B's result.
    fn causes_beside_the_prompt(&self) -> Result<Vec<String>> {
        let names = causes::settings(&self.a.settings, &self.b.settings);
        let settings = causes::describe_settings(&names, &self.a.settings, &self.b.settings);
        let mut causes = Vec::new();
        let tokens_differ = !self.gives_tokens_of_b(&[]);
        let settings_explain = tokens_differ && !names.is_empty() && self.gives_tokens_of_b(&names);
        if settings_explain {
            causes.push(format!("the settings: {settings}"));
        }
        let is_unexplained = tokens_differ && !settings_explain;
        let model_fits = causes::model_fits(&self.engine, &self.b)?;
        if !model_fits {
            let scale = causes::adapter_scale(&self.engine, &self.b)?;
            causes.push(scale.unwrap_or_else(|| self.weights()));
        } else if is_unexplained && self.b.logprobs.is_some() {
            let is_sampled =
                [&self.a, &self.b].iter().any(|side| side.settings.get("temp").and_then(Value::as_f64) > Some(0.0));
            let why = if is_sampled {
                "random draws differ between programs; compare at temperature 0"
            } else {
                "two candidates nearly tie, or a rule that B does not state"
            };
            causes.push(format!("the choice of token, not the model: {why}"));
        } else if is_unexplained {
            causes.push("unknown, because B has no log-probabilities; record it with them".into());
        }
        if is_unexplained && !names.is_empty() {
            causes.push(format!("these settings differ too, but do not explain it by themselves: {settings}"));
        }
        Ok(causes)
    }

    /// Whether A gives B's tokens when it has B's prompt, and B's values for the settings in `names`.
    fn gives_tokens_of_b(&self, names: &[String]) -> bool {
        let mut row = self.row.clone();
        if self.a.prompt_tokens != self.b.prompt_tokens {
            row.prompt = Prompt::Tokens(self.b.prompt_tokens.clone());
        } else if names.is_empty() {
            return self.a.tokens == self.b.tokens;
        }
        // All of A's own, so that changing one does not change the defaults of others.
        for name in self.a.settings.keys() {
            let Some(setting) = Setting::from_key(name) else { continue };
            let side = if names.contains(name) { &self.b } else { &self.a };
            if row.settings.set(setting, &side.settings[name]).is_err() {
                return false;
            }
        }
        Observed::generate(&self.engine, row).is_ok_and(|a| a.tokens == self.b.tokens)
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
    fn fork(&self, at: usize) -> [String; 3] {
        let choice = |label, side: &Observed| {
            describe_choice(self.engine.tokenizer(), label, side.tokens.get(at).copied(), side.candidates_at(at))
        };
        [format!("the first {at} tokens are the same; then:"), choice("A", &self.a), choice("B", &self.b)]
    }

    /// How alike two set-ups' predictions are along A's output.
    fn agreement(&self) -> Result<Vec<String>> {
        let size = self.engine.model().vocabulary_size();
        let Some(other) =
            self.other.as_ref().filter(|other| other.model().vocabulary_size() == size && !self.a.tokens.is_empty())
        else {
            return Ok(Vec::new());
        };
        let tokens = &self.a.tokens[..self.a.tokens.len().min(MAX_COMPARED)];
        let mut of_a =
            self.engine.score(None, &self.a.prompt_tokens, tokens, |_, logits| logprobs(logits))?.into_iter();
        let steps = other.score(None, &self.b.prompt_tokens, tokens, move |_, logits| {
            Agreement::of(&of_a.next().unwrap_or_default(), &logprobs(logits))
        })?;
        let agreed = steps.iter().filter(|step| step.has_same_best).count();
        let count = tokens.len();
        let mean = steps.iter().map(|step| step.divergence).sum::<f64>() / count as f64;
        let largest = steps.iter().map(|step| step.divergence).fold(0.0, f64::max);
        let share = 100.0 * agreed as f64 / count as f64;
        Ok(vec![
            format!("top-1 agreement along A's output: {agreed} of {count} ({share:.1}%)"),
            format!("KL divergence from A to B: mean {mean:.6}, largest {largest:.6}"),
        ])
    }
}

fn describe_choice(tokenizer: &Tokenizer, label: &str, chosen: Option<u32>, best: &[(u32, f32)]) -> String {
    let Some(chosen) = chosen else { return format!("{label} has ended") };
    let margin = best
        .first()
        .zip(best.get(1))
        .map(|(first, second)| format!("; the margin between its best two is {:.4}", first.1 - second.1));
    let candidates: String =
        best.iter().map(|&(token, logprob)| format!("\n  {logprob:9.4} {}", tokenizer.show(token))).collect();
    format!("{label} chose {}{}{candidates}", tokenizer.show(chosen).trim(), margin.unwrap_or_default())
}
