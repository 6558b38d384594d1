//! The flags that change RoPE, which stand for a model's metadata.

use anyhow::Result;
use clap::Args;
use engine::ModelFile;
use gguf::Value;
use graph::Family;

use crate::exit::usage;

/// As in llama.cpp, 0 and -1 mean the model's own value.
#[derive(Args, Clone)]
#[command(next_help_heading = "Rotary scaling")]
pub struct RopeArgs {
    /// The kind of scaling
    #[arg(long, value_name = "KIND", env = "LLAMA_ARG_ROPE_SCALING_TYPE", value_parser = ["none", "linear", "yarn"])]
    rope_scaling: Option<String>,
    /// Stretch the context by this factor
    #[arg(long, value_name = "X", env = "LLAMA_ARG_ROPE_SCALE")]
    rope_scale: Option<f32>,
    /// The same, as a reciprocal
    #[arg(long, value_name = "X", env = "LLAMA_ARG_ROPE_FREQ_SCALE", conflicts_with = "rope_scale")]
    rope_freq_scale: Option<f32>,
    /// The base frequency
    #[arg(long, value_name = "X", env = "LLAMA_ARG_ROPE_FREQ_BASE")]
    rope_freq_base: Option<f32>,
    /// YaRN: the context that the model was trained on
    #[arg(long, value_name = "N", env = "LLAMA_ARG_YARN_ORIG_CTX")]
    yarn_orig_ctx: Option<u32>,
    /// YaRN: how much fast rotations are left unscaled
    #[arg(long, value_name = "X", env = "LLAMA_ARG_YARN_EXT_FACTOR")]
    yarn_ext_factor: Option<f32>,
    /// YaRN: a further factor on queries and keys
    #[arg(long, value_name = "X", env = "LLAMA_ARG_YARN_ATTN_FACTOR")]
    yarn_attn_factor: Option<f32>,
    /// YaRN: pairs that turn more often than this are not scaled
    #[arg(long, value_name = "X", env = "LLAMA_ARG_YARN_BETA_FAST")]
    yarn_beta_fast: Option<f32>,
    /// YaRN: pairs that turn less often than this are scaled fully
    #[arg(long, value_name = "X", env = "LLAMA_ARG_YARN_BETA_SLOW")]
    yarn_beta_slow: Option<f32>,
}

impl RopeArgs {
    /// Changes the metadata of `file`, and refuses the flags that its model has no use for.
    pub fn apply(&self, file: &mut ModelFile) -> Result<()> {
        let overrides = self.overrides()?;
        if overrides.is_empty() {
            return Ok(());
        }
        let metadata = &mut file.gguf.metadata;
        let architecture = metadata.architecture()?.to_owned();
        if Family::of_architecture(&architecture).is_some_and(|family| !family.has_rotary_positions()) {
            return Err(usage("this model has no rotary embeddings, so the --rope and --yarn flags do not apply"));
        }
        for (key, value) in &overrides {
            file.overrides.push(format!("{architecture}.{key}={value}"));
            metadata.set(format!("{architecture}.{key}"), value.clone());
        }
        let kind = metadata.get(&format!("{architecture}.rope.scaling.type"))?;
        for (key, _) in overrides {
            let is_yarn_only = key.contains("yarn") || key.ends_with("original_context_length");
            if is_yarn_only && kind != Some("yarn") {
                let flags = "--yarn-orig-ctx, --yarn-ext-factor, --yarn-beta-fast and --yarn-beta-slow";
                return Err(usage(format!(
                    "{flags} need --rope-scaling yarn, which this model does not use by itself"
                )));
            }
            if key == "rope.scaling.factor" && kind == Some("none") {
                return Err(usage("--rope-scale and --rope-freq-scale need --rope-scaling linear or yarn"));
            }
        }
        Ok(())
    }

    /// The metadata that these flags stand for, without the architecture's prefix.
    pub fn overrides(&self) -> Result<Vec<(&'static str, Value)>> {
        let from_reciprocal = self.rope_freq_scale.filter(|&scale| scale != 0.0).map(f32::recip);
        let numbers = [
            ("rope.scaling.factor", self.rope_scale.or(from_reciprocal)),
            ("rope.freq_base", self.rope_freq_base),
            ("rope.scaling.attn_factor", self.yarn_attn_factor),
            ("rope.scaling.yarn_beta_fast", self.yarn_beta_fast),
            ("rope.scaling.yarn_beta_slow", self.yarn_beta_slow),
        ];
        let mut overrides = Vec::new();
        for (key, number) in numbers {
            match number {
                None | Some(0.0 | -1.0) => {}
                Some(number) if number > 0.0 && number.is_finite() => overrides.push((key, number.into())),
                Some(number) => return Err(usage(format!("the flag for {key} is {number}, but must be above 0"))),
            }
        }
        if let Some(mix @ 0.0..) = self.yarn_ext_factor {
            overrides.push(("rope.scaling.yarn_ext_factor", mix.into()));
        }
        if let Some(length @ 1..) = self.yarn_orig_ctx {
            overrides.push(("rope.scaling.original_context_length", length.into()));
        }
        if let Some(kind) = self.rope_scaling.as_deref() {
            overrides.push(("rope.scaling.type", kind.into()));
        }
        Ok(overrides)
    }
}
