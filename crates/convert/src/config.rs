//! From config.json to GGUF's settings. A setting that would change the result and has no place there is an error.

use std::f32::consts::TAU;

use gguf::{Metadata, Value};

use crate::Error;
use crate::json::Json;

pub(crate) struct Config {
    pub architecture: &'static str,
    pub metadata: Metadata,
    pub vocabulary: usize,
    pub tied: bool,
    /// Llama 3's scaling, as a divisor for each rotary frequency.
    pub rope_divisors: Option<Vec<f32>>,
}

const MAX_VOCABULARY: usize = 1 << 21;
const MAX_HEAD_SIZE: u32 = 1 << 12;

impl Config {
    pub fn new(json: &Json) -> Result<Self, Error> {
        let (architecture, tied_by_default) = match json.require("model_type")? {
            "llama" | "mistral" => ("llama", false),
            "qwen2" => ("qwen2", false),
            "qwen3" => ("qwen3", false),
            "t5" | "umt5" => ("t5", true),
            "mt5" => ("t5", json.is_from_transformers_5()),
            other => {
                return Err(json.error(format!("the architecture {other:?} is not supported; runner converts llama, mistral, qwen2, qwen3, t5, mt5 and umt5")));
            }
        };
        let (vocabulary, tied) =
            (json.require("vocab_size")?, json.get("tie_word_embeddings")?.unwrap_or(tied_by_default));
        if vocabulary > MAX_VOCABULARY {
            return Err(json.error(format!("vocab_size is {vocabulary}, above the limit of {MAX_VOCABULARY}")));
        }
        let mut config = Self { architecture, metadata: Metadata::default(), vocabulary, tied, rope_divisors: None };
        config.metadata.set("general.architecture", architecture);
        if architecture == "t5" { config.t5(json) } else { config.llama(json) }.map(|()| config)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{}.{key}", self.architecture), value);
    }

    /// Copies whole numbers: GGUF's key, transformers' key, and the default if it has one.
    fn copy(&mut self, json: &Json, keys: &[(&str, &str, Option<u32>)]) -> Result<(), Error> {
        for &(ours, theirs, default) in keys {
            let value = json.get(theirs)?.or(default).map_or_else(|| json.require::<u32>(theirs), Ok)?;
            self.set(ours, value);
        }
        Ok(())
    }

    fn llama(&mut self, json: &Json) -> Result<(), Error> {
        let (width, heads): (u32, std::num::NonZeroU32) =
            (json.require("hidden_size")?, json.require("num_attention_heads")?);
        let head_size = json.get("head_dim")?.unwrap_or(if self.architecture == "qwen3" { 128 } else { width / heads });
        let is_mistral = json.get("model_type")? == Some("mistral");
        let unsupported = [
            ("head_dim", head_size > MAX_HEAD_SIZE),
            ("hidden_act", !matches!(json.get("hidden_act")?, None | Some("silu" | "swish"))),
            ("use_sliding_window", json.is_set("use_sliding_window")),
            ("partial_rotary_factor", json.get("partial_rotary_factor")?.is_some_and(|share: f32| share != 1.0)),
            (
                "layer_types",
                json.get::<Vec<&str>>("layer_types")?
                    .is_some_and(|kinds| kinds.iter().any(|kind| *kind != "full_attention")),
            ),
        ];
        if let Some((key, _)) = unsupported.into_iter().find(|(_, found)| *found) {
            return Err(json.unsupported(key));
        }
        self.copy(
            json,
            &[
                ("vocab_size", "vocab_size", None),
                ("context_length", "max_position_embeddings", Some(2048)),
                ("embedding_length", "hidden_size", None),
                ("feed_forward_length", "intermediate_size", None),
                ("block_count", "num_hidden_layers", None),
                ("attention.head_count", "num_attention_heads", None),
                ("attention.head_count_kv", "num_key_value_heads", Some(heads.get())),
            ],
        )?;
        for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
            self.set(key, head_size);
        }
        self.set("attention.layer_norm_rms_epsilon", json.get::<f32>("rms_norm_eps")?.unwrap_or(1e-6));
        // An explicit null turns Mistral's window off; an absent key does not.
        let window =
            if json.fields.contains_key("sliding_window") { json.get::<u32>("sliding_window")? } else { Some(4096) };
        if let Some(window) = window.filter(|_| is_mistral) {
            self.set("attention.sliding_window", window);
        }
        self.rope(json, head_size)
    }

    fn rope(&mut self, json: &Json, head_size: u32) -> Result<(), Error> {
        // transformers 5 renamed the section, and moved the base into it.
        let section = if json.is_set("rope_parameters") { "rope_parameters" } else { "rope_scaling" };
        let rope = json.section(section)?;
        let base: f32 = rope.get("rope_theta")?.or(json.get("rope_theta")?).unwrap_or(10_000.0);
        self.set("rope.freq_base", base);
        match rope.get("rope_type")?.or(rope.get("type")?).unwrap_or("default") {
            "default" => {}
            "linear" => {
                self.set("rope.scaling.type", "linear");
                self.set("rope.scaling.factor", rope.require::<f32>("factor")?);
            }
            "yarn" if !rope.is_set("mscale") && rope.get("truncate")? != Some(false) => {
                self.set("rope.scaling.type", "yarn");
                self.set("rope.scaling.factor", rope.require::<f32>("factor")?);
                let trained = json.get("max_position_embeddings")?;
                self.copy(
                    &rope,
                    &[("rope.scaling.original_context_length", "original_max_position_embeddings", trained)],
                )?;
                for (ours, theirs) in
                    [("attn_factor", "attention_factor"), ("beta_fast", "beta_fast"), ("beta_slow", "beta_slow")]
                {
                    rope.get::<f32>(theirs)?.inspect(|&value| self.set(&format!("rope.scaling.yarn_{ours}"), value));
                }
            }
            "llama3" => {
                let [factor, low, high, trained]: [f32; 4] = [
                    rope.require("factor")?,
                    rope.require("low_freq_factor")?,
                    rope.require("high_freq_factor")?,
                    rope.require("original_max_position_embeddings")?,
                ];
                // Pairs that turn often within the trained context keep their speed, and slow ones slow down fully.
                let divisor = |pair: u32| {
                    let turns = trained / (TAU * base.powf((2 * pair) as f32 / head_size as f32));
                    let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
                    1.0 / (kept + (1.0 - kept) / factor)
                };
                self.rope_divisors = Some((0..head_size / 2).map(divisor).collect());
            }
            _ => return Err(json.unsupported(section)),
        }
        Ok(())
    }

    fn t5(&mut self, json: &Json) -> Result<(), Error> {
        self.t5_activation(json)?;
        self.copy(
            json,
            &[
                ("context_length", "n_positions", Some(512)),
                ("embedding_length", "d_model", None),
                ("feed_forward_length", "d_ff", None),
                ("block_count", "num_layers", None),
                ("decoder_block_count", "num_decoder_layers", json.get("num_layers")?),
                ("attention.head_count", "num_heads", None),
                ("attention.key_length", "d_kv", None),
                ("attention.value_length", "d_kv", None),
                ("attention.relative_buckets_count", "relative_attention_num_buckets", Some(32)),
                ("attention.relative_max_distance", "relative_attention_max_distance", Some(128)),
                ("decoder_start_token_id", "decoder_start_token_id", Some(0)),
            ],
        )?;
        for key in ["attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon"] {
            self.set(key, json.get::<f32>("layer_norm_epsilon")?.unwrap_or(1e-6));
        }
        // transformers 5 calls every mT5 tied, and never scales its output.
        let is_new_mt5 = json.get("model_type")? == Some("mt5") && json.is_from_transformers_5();
        self.set("scale_decoder_outputs", !is_new_mt5 && json.get("scale_decoder_outputs")?.unwrap_or(self.tied));
        Ok(())
    }

    /// GGUF implies GELU where the feed-forward layers have a gate, and ReLU elsewhere.
    fn t5_activation(&mut self, json: &Json) -> Result<(), Error> {
        let usual = if json.get("model_type")? == Some("t5") { "relu" } else { "gated-gelu" };
        let projection = json.get("feed_forward_proj")?.unwrap_or(usual);
        let is_gated = projection.starts_with("gated-");
        let (key, name) = match json.get("dense_act_fn")? {
            Some(name) => ("dense_act_fn", name),
            None if projection == "gated-gelu" => ("feed_forward_proj", "gelu_new"),
            None => ("feed_forward_proj", projection.trim_start_matches("gated-")),
        };
        let activation = match name {
            "relu" => "relu",
            "gelu_new" | "gelu_pytorch_tanh" => "gelu",
            "silu" | "swish" => "silu",
            _ => return Err(json.unsupported(key)),
        };
        if activation != if is_gated { "gelu" } else { "relu" } {
            self.set("feed_forward_activation", activation);
        }
        Ok(())
    }
}
