//! From config.json's settings for RoPE to GGUF's.

use std::f32::consts::TAU;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use crate::Error;

/// Stores the base frequency and the scaling, or refuses a kind of scaling that `Rope` does not have.
pub(super) fn read_rope(
    json: &ConfigJson,
    checkpoint: &mut Checkpoint,
    head_size: u32,
    default_base: f32,
) -> Result<(), Error> {
    // transformers 5 renamed the section, and moved the base into it.
    let section = if json.is_set("rope_parameters") { "rope_parameters" } else { "rope_scaling" };
    let rope = json.section(section)?;
    for place in [json, &rope] {
        if place.get::<f32>("partial_rotary_factor")?.is_some_and(|share| share != 1.0) {
            return Err(place.unsupported("partial_rotary_factor"));
        }
    }
    let base: f32 = rope.get("rope_theta")?.or(json.get("rope_theta")?).unwrap_or(default_base);
    checkpoint.set("rope.freq_base", base);
    match rope.get("rope_type")?.or(rope.get("type")?).unwrap_or("default") {
        "default" => {}
        "linear" => {
            checkpoint.set("rope.scaling.type", "linear");
            checkpoint.set("rope.scaling.factor", rope.require::<f32>("factor")?);
        }
        "yarn" if !rope.is_set("mscale") && rope.get("truncate")? != Some(false) => {
            read_yarn(&rope, checkpoint, json.get("max_position_embeddings")?)?;
        }
        "llama3" => checkpoint.rope_divisors = Some(llama3_divisors(&rope, base, head_size)?),
        _ => return Err(json.unsupported(section)),
    }
    Ok(())
}

fn read_yarn(rope: &ConfigJson, checkpoint: &mut Checkpoint, context: Option<u32>) -> Result<(), Error> {
    checkpoint.set("rope.scaling.type", "yarn");
    checkpoint.set("rope.scaling.factor", rope.require::<f32>("factor")?);
    checkpoint.copy(rope, &[("rope.scaling.original_context_length", "original_max_position_embeddings", context)])?;
    let optional = [("attn_factor", "attention_factor"), ("beta_fast", "beta_fast"), ("beta_slow", "beta_slow")];
    for (ours, theirs) in optional {
        if let Some(value) = rope.get::<f32>(theirs)? {
            checkpoint.set(&format!("rope.scaling.yarn_{ours}"), value);
        }
    }
    Ok(())
}

/// Pairs that turn often within the trained context keep their speed, and slow ones slow down fully.
fn llama3_divisors(rope: &ConfigJson, base: f32, head_size: u32) -> Result<Vec<f32>, Error> {
    let factor: f32 = rope.require("factor")?;
    let low: f32 = rope.require("low_freq_factor")?;
    let high: f32 = rope.require("high_freq_factor")?;
    let trained: f32 = rope.require("original_max_position_embeddings")?;
    let divisor = |pair: u32| {
        let turns = trained / (TAU * base.powf((2 * pair) as f32 / head_size as f32));
        let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
        1.0 / (kept + (1.0 - kept) / factor)
    };
    Ok((0..head_size / 2).map(divisor).collect())
}
