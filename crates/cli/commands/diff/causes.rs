//! The usual reasons for two outputs to differ, in the order in which to rule them out.

use anyhow::Result;
use serde_json::{Map, Value};
use text::Tokenizer;

use super::TOLERANCE;
use super::side::{Observed, logprobs};
use crate::commands::tokenize::show;
use crate::engine::Engine;
use crate::row::Lora;

/// The settings that change the logits, and not what is done with them.
pub const ARITHMETIC: [&str; 6] = ["lora", "model", "cache_type_k", "cache_type_v", "device", "n_gpu_layers"];

pub fn prompt(tokenizer: &Tokenizer, a: &[u32], b: &[u32]) -> Option<String> {
    if a == b {
        return None;
    }
    let describe =
        |token: Option<&u32>| token.map_or("the end".into(), |&token| show(tokenizer, token).trim().to_owned());
    for (longer, shorter, has, lacks) in [(a, b, "A", "B"), (b, a, "B", "A")] {
        let Some((first, rest)) = longer.split_first() else { continue };
        if rest == shorter && (Some(*first) == tokenizer.bos() || tokenizer.is_special(*first)) {
            return Some(format!(
                "the prompt ids: {has} starts with a BOS token, {}, which is missing in {lacks}",
                describe(Some(first))
            ));
        }
        let specials = |tokens: &[u32]| tokens.iter().filter(|&&token| tokenizer.is_special(token)).count();
        if specials(longer) >= specials(shorter) + 2 && longer.len() > shorter.len() {
            return Some(format!(
                "the prompt ids: {has} has {} tokens to {lacks}'s {}, with markers like those of a chat template",
                longer.len(),
                shorter.len()
            ));
        }
    }
    let at = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    Some(format!("the prompt ids: at index {at}, A has {} and B has {}", describe(a.get(at)), describe(b.get(at))))
}

/// The settings that both sides state, that differ, and that can matter given the others.
pub fn settings(a: &Map<String, Value>, b: &Map<String, Value>) -> Vec<String> {
    let either = |name: &str, off: f64| {
        [a, b].iter().any(|side| side.get(name).and_then(Value::as_f64).is_some_and(|value| value != off))
    };
    let matters = |name: &str| match name {
        "model_hash" | "special" => false,
        "repeat_last_n" => {
            either("repeat_penalty", 1.0) || either("presence_penalty", 0.0) || either("frequency_penalty", 0.0)
        }
        "seed" | "samplers" | "preset" | "typical" => either("temp", 0.0),
        _ if ["top_", "min_p", "xtc_", "mirostat"].iter().any(|start| name.starts_with(start)) => either("temp", 0.0),
        _ => !ARITHMETIC.contains(&name),
    };
    let differs = |x: &Value, y: &Value| x != y && x.as_f64().zip(y.as_f64()).is_none_or(|(x, y)| x as f32 != y as f32);
    let difference = |(name, x): (&String, &Value)| {
        let y = b.get(name).filter(|y| matters(name) && differs(x, y))?;
        let gloss = if name == "repeat_last_n" { " (the penalty window; -1 is the whole history)" } else { "" };
        Some(format!("{name} is {x} in A and {y} in B{gloss}"))
    };
    a.iter().filter_map(difference).collect()
}

/// How far the log-probabilities of B's tokens are from B's own, with A's adapters at `factor` times their scale.
pub fn misfit(engine: &mut Engine, b: &Observed, factor: f32) -> Result<f32> {
    const TOKENS: usize = 24;
    let loras: Vec<_> =
        engine.adapters.defaults.iter().map(|lora| Lora { scale: lora.scale * factor, ..lora.clone() }).collect();
    let (mut expected, mut worst) = (b.logprobs.iter().flatten(), 0.0f32);
    engine.replay(Some(&loras), &b.prompt_tokens, &b.tokens[..b.tokens.len().min(TOKENS)], |token, logits| {
        worst = expected.next().map_or(worst, |logprob| worst.max((logprobs(logits)[token as usize] - logprob).abs()));
    })?;
    Ok(worst)
}

/// Looks for the strength at which A's adapters give B's log-probabilities.
pub fn adapter_scale(engine: &mut Engine, b: &Observed) -> Result<Option<String>> {
    let as_given = misfit(engine, b, 1.0)?;
    // An adapter that replaces whole tensors cannot be scaled.
    if engine.adapters.defaults.is_empty() || as_given <= TOLERANCE || misfit(engine, b, 0.5).is_err() {
        return Ok(None);
    }
    if misfit(engine, b, 0.0)? < as_given / 20.0 {
        return Ok(Some("the adapter: B's log-probabilities are those of the model without it".into()));
    }
    let mut best = (as_given, 0.0f32);
    // Whole octaves first, and then ever finer steps around the best.
    let octaves = (-6..=6).map(|octave| (octave as f32, false));
    for (step, relative) in
        octaves.chain((1..=9).flat_map(|level| [-1.0, 1.0].map(|sign| (sign * 0.5f32.powi(level), true))))
    {
        let octaves = if relative { best.1 + step } else { step };
        let found = misfit(engine, b, octaves.exp2()).unwrap_or(f32::INFINITY);
        best = if found < best.0 { (found, octaves) } else { best };
    }
    let (factor, left) = (best.1.exp2(), best.0);
    Ok((left < as_given / 4.0).then(|| {
        format!(
            "the adapter's scale: A matches B when its adapter is {factor:.2} times as strong, which takes the log-probabilities \
             from {as_given:.4} apart to {left:.4}; check lora_alpha, use_rslora and --lora-scaled"
        )
    }))
}
