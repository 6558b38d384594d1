//! SmolLM3 is Llama without RoPE in every fourth block.

use std::num::NonZeroUsize;

use kernels::Pairing;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::block_count;
use super::family::Family;
use super::{decoder, llama};
use crate::Error;
use crate::loader::Loader;
use crate::network::Network;

pub(super) const SMOLLM3: Family = Family {
    architecture: "smollm3",
    model_types: &["smollm3"],
    defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6,
        "tie_word_embeddings": true, "no_rope_layer_interval": 4}"#,
    read_config,
    build,
    ..llama::LLAMA
};

/// Our own key. llama.cpp always leaves out every fourth block.
const ROTATED_BLOCKS: &str = "rope.rotated_layers";

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    llama::read_config(json, checkpoint)?;
    // In spite of its name, the list has a 1 for each block that is rotated.
    let are_rotated: Vec<bool> = match json.get::<Vec<u32>>("no_rope_layers")? {
        Some(listed) => listed.into_iter().map(|flag| flag != 0).collect(),
        None => {
            let interval: NonZeroUsize = json.require("no_rope_layer_interval")?;
            (0..block_count(json)?).map(|index| (index + 1) % interval != 0).collect()
        }
    };
    checkpoint.set_flags(ROTATED_BLOCKS, &are_rotated);
    Ok(())
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    let rope = decoder::rope(loader, Pairing::Adjacent)?;
    decoder::build(loader, |block| {
        let mut attention = block.attention(&rope)?;
        if !block.flag(ROTATED_BLOCKS)?.unwrap_or((block.index + 1) % 4 != 0) {
            attention.rope = None;
        }
        block.usual(attention)
    })
}
