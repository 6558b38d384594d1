//! DeBERTa-v3 is BERT with embeddings of distances inside its attention, and mostly with no positions.

use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::encoder::{self, ENCODER, Names, head_nonlinearity, layer_norm, tensor_name};
use super::family::{Family, Settings, Treatment};
use crate::Error;
use crate::layers::{Distances, Embedding};
use crate::loader::Loader;
use crate::network::Network;

pub(super) const DEBERTA: Family = Family {
    architecture: "deberta-v2",
    model_types: &["deberta-v2"],
    defaults: r#"{"max_position_embeddings": 512, "layer_norm_eps": 1e-7, "hidden_act": "gelu",
        "pooler_hidden_act": "gelu", "position_biased_input": true, "position_buckets": -1,
        "max_relative_positions": -1, "norm_rel_ebd": "none", "relative_attention": false, "share_att_key": false}"#,
    read_config,
    tensor_name: |module| tensor_name(module, NAMES),
    treatment,
    build,
    ..ENCODER
};

const NAMES: Names = &[
    ("encoder.rel_embeddings", "distance_embd"),
    ("encoder.LayerNorm", "distance_norm"),
    // What pre-training shared with the generator.
    ("embeddings.word_embeddings._weight", encoder::UNUSED),
    ("embeddings.position_embeddings._weight", encoder::UNUSED),
    ("attention.self.query_proj", "attn_q"),
    ("attention.self.key_proj", "attn_k"),
    ("attention.self.value_proj", "attn_v"),
];

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    encoder::read_config(json, checkpoint)?;
    let width: u32 = json.require("hidden_size")?;
    let terms = json.raw("pos_att_type").map_or(String::new(), |terms| terms.to_string().to_lowercase());
    let checks = [
        ("relative_attention", json.is_set("relative_attention")),
        ("share_att_key", json.is_set("share_att_key")),
        ("pos_att_type", terms.contains("c2p") && terms.contains("p2c")),
        ("conv_kernel_size", json.get("conv_kernel_size")?.unwrap_or(0) <= 0),
        ("embedding_size", json.get("embedding_size")?.unwrap_or(width) == width),
    ];
    if let Some((key, _)) = checks.into_iter().find(|(_, holds)| !holds) {
        return Err(json.unsupported(key));
    }
    if let Some(size) = json.get("attention_head_size")? {
        checkpoint.set_head_size("", size);
    }
    let positive = |key| Ok::<_, Error>(u32::try_from(json.require::<i64>(key)?).ok().filter(|&number| number > 0));
    let furthest = positive("max_relative_positions")?.unwrap_or(json.require("max_position_embeddings")?);
    checkpoint.set("attention.distance_span", positive("position_buckets")?.unwrap_or(furthest));
    if positive("position_buckets")?.is_some() {
        checkpoint.set("attention.distance_log_limit", furthest);
    }
    checkpoint
        .set("attention.norms_distances", json.require::<&str>("norm_rel_ebd")?.to_lowercase().contains("layer_norm"));
    checkpoint.set("has_positions", json.is_set("position_biased_input"));
    checkpoint.set("classifier.activation", json.require::<&str>("pooler_hidden_act")?);
    Ok(())
}

fn treatment(settings: &Settings, name: &str) -> Result<Treatment, Error> {
    if name.starts_with("position_embd") && settings.get("has_positions")? == Some(false) {
        return Ok(Treatment::Unused);
    }
    (ENCODER.treatment)(settings, name)
}

fn build(loader: &mut Loader) -> Result<Network, Error> {
    const LIMIT: &str = "attention.distance_log_limit";
    let span = loader.size("attention.distance_span", None)?;
    let log_limit = loader.setting::<usize>(LIMIT)?;
    if log_limit.is_some_and(|limit| span < 4 || limit <= span / 2 + 1) {
        return Err(loader.bad_setting(LIMIT, format!("does not suit {span} buckets")));
    }
    let has_norm = loader.setting("attention.norms_distances")? == Some(true);
    let distances = Arc::new(Distances {
        table: Embedding::load(loader, "distance_embd", loader.size("embedding_length", None)?, 2 * span)?,
        norm: has_norm.then(|| layer_norm(loader, "distance_norm")).transpose()?,
        log_limit,
    });
    let mut network = encoder::build(loader, |attention| {
        attention.distances = Some(distances.clone());
        // A score is the sum of three products.
        attention.scale /= 3f32.sqrt();
    })?;
    network.classifier.hidden = Some(head_nonlinearity(loader)?);
    Ok(network)
}
