//! Ministral 3 is Mistral with YaRN, and with queries that grow past the context that it was first trained on.

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::family::Family;
use super::rope_config::RopeConfig;
use super::{decoder, llama};
use crate::Error;
use crate::layers::{QueryGrowth, SelfAttention};
use crate::loader::Loader;
use crate::network::Network;

pub(super) const MINISTRAL3: Family = Family {
    architecture: "mistral3",
    model_types: &["ministral3"],
    defaults: r#"{"max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
            "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}}"#,
    read_config,
    build,
    ..llama::LLAMA
};

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    let head_size = llama::read_all_but_rope(json, checkpoint)?;
    llama::read_window(json, checkpoint)?;
    let config = RopeConfig { takes_mscale: true, ..RopeConfig::new(json)? };
    config.store(checkpoint, head_size)?;
    checkpoint.set("attention.temperature_scale", config.section.require::<f32>("llama_4_scaling_beta")?);
    checkpoint.set("rope.scaling.original_context_length", config.trained_context()?);
    Ok(())
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let rope = decoder::rope(loader, Pairing::Adjacent)?;
    let window = decoder::window(loader)?;
    let mut query_growth = None;
    if let Some(rate) = loader.setting("attention.temperature_scale")?.filter(|&rate: &f32| rate != 0.0) {
        query_growth = Some(QueryGrowth { rate, period: loader.size("rope.scaling.original_context_length", None)? });
    }
    decoder::build(loader, |block| {
        let attention = SelfAttention { window, query_growth, ..block.attention(&rope)? };
        block.usual(attention)
    })
}
