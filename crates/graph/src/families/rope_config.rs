//! From config.json's settings for RoPE to GGUF's.

use std::f32::consts::TAU;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use crate::Error;

/// A model's settings for RoPE, and what its family can do with them.
pub(super) struct RopeConfig<'a> {
    /// The whole configuration.
    pub json: ConfigJson<'a>,
    /// The object that holds most of the settings, and its key.
    pub section: ConfigJson<'a>,
    pub key: &'static str,
    /// Whether the family may leave the end of each head as it is.
    pub may_be_partial: bool,
    /// Whether YaRN may have `mscale` and `mscale_all_dim`.
    pub takes_mscale: bool,
    /// Whether the family has such settings for each kind of layer.
    pub is_by_layer: bool,
}

impl<'a> RopeConfig<'a> {
    pub fn new(json: &ConfigJson<'a>) -> Result<Self, Error> {
        // transformers 5 renamed the section, and moved the base into it.
        let key = if json.is_set("rope_parameters") { "rope_parameters" } else { "rope_scaling" };
        // Given both, it takes the older section and forgets the base, which nobody means.
        if json.is_set("rope_scaling") && json.raw("rope_scaling") != json.raw(key) {
            let problem = "rope_scaling differs from rope_parameters; move its settings there, and delete it";
            return Err(Error::Config(problem.into()));
        }
        Ok(Self {
            json: *json,
            section: json.section(key)?,
            key,
            may_be_partial: false,
            takes_mscale: false,
            is_by_layer: false,
        })
    }

    /// For a family in which transformers 5 has a section for each `kind` of layer.
    pub fn for_layers(json: &ConfigJson<'a>, kind: &str) -> Result<Self, Error> {
        let mut config = Self { is_by_layer: true, ..Self::new(json)? };
        if config.key == "rope_parameters" {
            config.section = config.section.section(kind)?;
        }
        Ok(config)
    }

    pub fn kind(&self) -> Result<&'a str, Error> {
        Ok(self.section.get("rope_type")?.or(self.section.get("type")?).unwrap_or("default"))
    }

    fn number(&self, key: &str, default: f32) -> Result<f32, Error> {
        Ok(self.section.get(key)?.or(self.json.get(key)?).unwrap_or(default))
    }

    fn base(&self) -> Result<f32, Error> {
        self.number("rope_theta", 10_000.0)
    }

    /// The context before it was stretched. transformers prefers the one beside the section to the one inside it.
    pub fn trained_context(&self) -> Result<u32, Error> {
        const KEY: &str = "original_max_position_embeddings";
        let outer = if self.is_by_layer { None } else { self.json.get(KEY)? };
        outer.or(self.section.get(KEY)?).map_or_else(|| self.json.require("max_position_embeddings"), Ok)
    }

    /// Stores the base frequency and how much of a head is rotated, and gives the latter.
    pub fn store_rotation(&self, checkpoint: &mut Checkpoint, head_size: u32) -> Result<u32, Error> {
        const SHARE: &str = "partial_rotary_factor";
        let share = if self.kind()? == "proportional" {
            1.0
        } else {
            self.section.get(SHARE)?.or(self.json.get(SHARE)?).unwrap_or(1.0)
        };
        if share != 1.0 && !(self.may_be_partial && (0.0..1.0).contains(&share)) {
            return Err(if self.section.is_set(SHARE) { self.section } else { self.json }.unsupported(SHARE));
        }
        let size = (f64::from(head_size) * share) as u32;
        checkpoint.set("rope.dimension_count", size);
        checkpoint.set("rope.freq_base", self.base()?);
        Ok(size)
    }

    /// Stores that and the scaling, or refuses a kind of scaling that `Rope` does not have.
    pub fn store(&self, checkpoint: &mut Checkpoint, head_size: u32) -> Result<(), Error> {
        const DIVISORS: &str = "rope_freqs.weight";
        let size = self.store_rotation(checkpoint, head_size)?;
        let rope = &self.section;
        match self.kind()? {
            "default" => {}
            "linear" => {
                checkpoint.set("rope.scaling.type", "linear");
                checkpoint.set("rope.scaling.factor", rope.require::<f32>("factor")?);
            }
            "yarn" if (self.takes_mscale || !rope.is_set("mscale")) && rope.get("truncate")? != Some(false) => {
                self.store_yarn(checkpoint)?;
            }
            "llama3" => {
                checkpoint.tensors.push((DIVISORS, llama3_divisors(rope, self.base()?, self.trained_context()?, size)?))
            }
            "proportional" => checkpoint.tensors.push((DIVISORS, self.proportional_divisors(size)?)),
            _ => return Err(self.json.unsupported(self.key)),
        }
        Ok(())
    }

    fn store_yarn(&self, checkpoint: &mut Checkpoint) -> Result<(), Error> {
        let rope = &self.section;
        let factor: f32 = rope.require("factor")?;
        checkpoint.set("rope.scaling.type", "yarn");
        checkpoint.set("rope.scaling.factor", factor);
        checkpoint.set("rope.scaling.original_context_length", self.trained_context()?);
        let nonzero = |key| Ok::<_, Error>(rope.get::<f32>(key)?.filter(|&scale| scale != 0.0));
        if let (Some(added), Some(taken_back)) = (nonzero("mscale")?, nonzero("mscale_all_dim")?) {
            let growth = 0.1 * libm::logf(factor.max(1.0));
            checkpoint.set("rope.scaling.yarn_log_multiplier", taken_back);
            checkpoint.set("rope.scaling.yarn_attn_factor", (growth * added + 1.0) / (growth * taken_back + 1.0));
        }
        let optional = [("attn_factor", "attention_factor"), ("beta_fast", "beta_fast"), ("beta_slow", "beta_slow")];
        for (ours, theirs) in optional {
            if let Some(value) = rope.get::<f32>(theirs)? {
                checkpoint.set(&format!("rope.scaling.yarn_{ours}"), value);
            }
        }
        Ok(())
    }

    /// Only the fastest pairs turn at all.
    fn proportional_divisors(&self, head_size: u32) -> Result<Vec<f32>, Error> {
        const STILL: f32 = 1e30;
        let turning = (self.number("partial_rotary_factor", 1.0)? * head_size as f32 / 2.0) as u32;
        let factor = self.section.get("factor")?.unwrap_or(1.0);
        Ok((0..head_size / 2).map(|pair| if pair < turning { factor } else { STILL }).collect())
    }
}

/// Pairs that turn often within the trained context keep their speed, and slow ones slow down fully.
fn llama3_divisors(rope: &ConfigJson, base: f32, trained: u32, head_size: u32) -> Result<Vec<f32>, Error> {
    let factor: f32 = rope.require("factor")?;
    let low: f32 = rope.require("low_freq_factor")?;
    let high: f32 = rope.require("high_freq_factor")?;
    let divisor = |pair: u32| {
        let turns = trained as f32 / (TAU * kernels::maths::pow(base, (2 * pair) as f32 / head_size as f32));
        let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
        1.0 / (kept + (1.0 - kept) / factor)
    };
    Ok((0..head_size / 2).map(divisor).collect())
}
