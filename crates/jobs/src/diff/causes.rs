//! The usual reasons for two outputs to differ, in the order in which to rule them out.

use engine::{CacheType, Engine};
use serde_json::{Map, Value};
use text::Tokenizer;

use super::side::{Observed, TOLERANCE};
use crate::agreement::logprobs;
use crate::errors::Result;

/// The settings that change the logits, and not what is done with them.
pub const ARITHMETIC: [&str; 9] =
    ["lora", "model", "override_kv", "cache_type_k", "cache_type_v", "precise", "arithmetic", "device", "n_gpu_layers"];

pub fn prompt(tokenizer: &Tokenizer, a: &[u32], b: &[u32]) -> Option<String> {
    if a == b {
        return None;
    }
    let describe =
        |token: Option<&u32>| token.map_or("the end".into(), |&token| tokenizer.show(token).trim().to_owned());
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

/// The names of the settings that both sides state, that differ, and that can matter given the others.
pub fn settings(a: &Map<String, Value>, b: &Map<String, Value>) -> Vec<String> {
    let either = |name: &str, off: f64| {
        [a, b].iter().any(|side| side.get(name).and_then(Value::as_f64).is_some_and(|value| value != off))
    };
    let matters = |name: &str| match name {
        "model_hash" | "special" | "top_logprobs" | "prompt_logprobs" => false,
        "repeat_last_n" => {
            either("repeat_penalty", 1.0) || either("presence_penalty", 0.0) || either("frequency_penalty", 0.0)
        }
        "seed" | "samplers" | "preset" => either("temp", 0.0),
        _ if engine::Setting::from_key(name).is_some_and(engine::Setting::shapes_the_draw) => either("temp", 0.0),
        _ => !ARITHMETIC.contains(&name),
    };
    let differs = |x: &Value, y: &Value| x != y && x.as_f64().zip(y.as_f64()).is_none_or(|(x, y)| x as f32 != y as f32);
    let names = a.keys().filter(|name| matters(name) && b.get(*name).is_some_and(|y| differs(&a[*name], y)));
    names.cloned().collect()
}

pub fn describe_settings(names: &[String], a: &Map<String, Value>, b: &Map<String, Value>) -> String {
    let describe = |name: &String| {
        let gloss = if name == "repeat_last_n" { " (the penalty window; -1 is the whole history)" } else { "" };
        format!("{name} is {} in A and {} in B{gloss}", a[name], b[name])
    };
    names.iter().map(describe).collect::<Vec<_>>().join("; ")
}

/// How far each log-probability that B states is from A's, with A's adapters at `factor` times their scale.
fn gaps(engine: &Engine, b: &Observed, factor: f32, steps: usize) -> Result<Vec<f32>> {
    let mut adapters = engine.default_adapters().to_vec();
    for adapter in &mut adapters {
        adapter.scale *= factor;
    }
    let tokens = &b.tokens[..b.tokens.len().min(steps)];
    let mut stated = (0..tokens.len()).map(|step| b.stated_at(step)).collect::<Vec<_>>().into_iter();
    let by_step = engine.score(Some(&adapters), &b.prompt_tokens, tokens, move |_, logits| {
        let ours = logprobs(logits);
        let gap =
            |(token, theirs): (u32, f32)| ours.get(token as usize).map_or(f32::INFINITY, |ours| (ours - theirs).abs());
        stated.next().into_iter().flatten().map(gap).collect::<Vec<_>>()
    })?;
    Ok(by_step.concat())
}

fn largest(gaps: &[f32]) -> f32 {
    gaps.iter().copied().fold(0.0, f32::max)
}

/// Whether A's model, given B's prompt, has B's log-probabilities.
pub fn model_fits(engine: &Engine, b: &Observed) -> Result<bool> {
    Ok(largest(&gaps(engine, b, 1.0, usize::MAX)?) <= TOLERANCE)
}

/// Looks for the strength at which A's adapters give B's log-probabilities.
pub fn adapter_scale(engine: &Engine, b: &Observed) -> Result<Option<String>> {
    const STEPS: usize = 24;
    // Some strength fits any one or two numbers.
    const LEAST_EVIDENCE: usize = 3;
    let gaps_as_given = gaps(engine, b, 1.0, STEPS)?;
    let as_given = largest(&gaps_as_given);
    let evidence = gaps_as_given.iter().filter(|&&gap| gap > TOLERANCE).count();
    // Rounding inside a smaller type moves log-probabilities by itself.
    let is_exact = engine.model().default_cache_type() == CacheType::F32;
    let explained = if is_exact { TOLERANCE } else { TOLERANCE.max(as_given / 50.0) }.min(as_given / 4.0);
    if engine.default_adapters().is_empty() {
        return Ok(None);
    }
    // An adapter that cannot be scaled fits at no other strength.
    let misfit = |factor: f32| gaps(engine, b, factor, STEPS).map_or(f32::INFINITY, |gaps| largest(&gaps));
    if misfit(0.0) <= explained {
        return Ok(Some("the adapter: B's log-probabilities are those of the model without it".into()));
    }
    if evidence < LEAST_EVIDENCE {
        return Ok(None);
    }
    let (factor, left) = best_factor(misfit);
    if left > explained {
        return Ok(None);
    }
    Ok(Some(format!(
        "the adapter's scale: A matches B when its adapter is {factor:.2} times as strong, which takes the \
         log-probabilities from {as_given:.4} apart to {left:.4}; check lora_alpha, use_rslora and the scale that it is given"
    )))
}

/// The factor with the least `misfit`, and that misfit. It tries whole octaves, and then ever finer steps.
fn best_factor(mut misfit: impl FnMut(f32) -> f32) -> (f32, f32) {
    let mut best = 1.0;
    let mut least = f32::INFINITY;
    let mut try_factors = |factors: &dyn Fn(f32) -> Vec<f32>| {
        for factor in factors(best) {
            let found = misfit(factor);
            if found < least {
                best = factor;
                least = found;
            }
        }
    };
    try_factors(&|_| (-6..=6).map(|octave| 2f32.powi(octave)).collect());
    for level in 1..=16 {
        let step = libm::exp2f(0.5f32.powi(level));
        try_factors(&|best| vec![best * step, best / step]);
    }
    // People write round numbers, and on quantised weights only the exact one repeats the rounding.
    let round = |number: f32| (number * 100.0).round() / 100.0;
    try_factors(&|best| vec![round(best), round(best.recip()).recip()]);
    (best, least)
}
