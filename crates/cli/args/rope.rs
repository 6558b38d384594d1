//! The flags that change RoPE, which stand for a model's metadata.

use clap::Args;
use engine::Rope;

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
    pub fn rope(&self) -> Rope {
        Rope {
            scaling: self.rope_scaling.clone(),
            scale: self.rope_scale.or(self.rope_freq_scale.filter(|&scale| scale != 0.0).map(f32::recip)),
            freq_base: self.rope_freq_base,
            yarn_orig_ctx: self.yarn_orig_ctx,
            yarn_ext_factor: self.yarn_ext_factor,
            yarn_attn_factor: self.yarn_attn_factor,
            yarn_betas: [self.yarn_beta_fast, self.yarn_beta_slow],
        }
    }
}
