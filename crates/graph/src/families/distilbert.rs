//! DistilBERT is BERT under other names, without token types, and with ReLU in its classifier.

use super::bert::BERT;
use super::checkpoint::Checkpoint;
use super::config_json::ConfigJson;
use super::decoder_config::refuse_set;
use super::encoder::{Names, tensor_name};
use super::family::Family;
use crate::Error;

pub(super) const DISTILBERT: Family = Family {
    model_types: &["distilbert"],
    defaults: r#"{"max_position_embeddings": 512, "activation": "gelu"}"#,
    read_config,
    tensor_name: |module| tensor_name(module, NAMES),
    ..BERT
};

const NAMES: Names = &[
    ("pre_classifier", "cls"),
    ("attention.q_lin", "attn_q"),
    ("attention.k_lin", "attn_k"),
    ("attention.v_lin", "attn_v"),
    ("attention.out_lin", "attn_output"),
    ("sa_layer_norm", "attn_output_norm"),
    ("ffn.lin1", "ffn_up"),
    ("ffn.lin2", "ffn_down"),
    ("output_layer_norm", "layer_output_norm"),
];

fn read_config(json: &ConfigJson, checkpoint: &mut Checkpoint) -> Result<(), Error> {
    refuse_set(json, &["pruned_heads"])?;
    let counts = [
        ("context_length", "max_position_embeddings"),
        ("embedding_length", "dim"),
        ("feed_forward_length", "hidden_dim"),
        ("block_count", "n_layers"),
        ("attention.head_count", "n_heads"),
    ];
    checkpoint.copy(json, &counts)?;
    checkpoint.set("attention.causal", false);
    checkpoint.set("attention.layer_norm_epsilon", 1e-12f32);
    checkpoint.copy_activation(json, "activation")
}
