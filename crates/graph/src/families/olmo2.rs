//! OLMo 2 norms each layer's output and not its input, and norms its queries and keys across all heads.

use kernels::Pairing;

use super::decoder_config::tensor_name;
use super::family::Family;
use super::{decoder, llama};
use crate::Error;
use crate::block::{Block, Mixer, Residual};
use crate::layers::Heads;
use crate::loader::Loader;
use crate::network::Network;

pub(super) const OLMO2: Family = Family {
    architecture: "olmo2",
    model_types: &["olmo2"],
    defaults: r#"{"max_position_embeddings": 2048, "rms_norm_eps": 1e-5}"#,
    rope_pairing: Some(Pairing::Halves),
    tensor_name: |module| tensor_name(module, NAMES),
    build,
    ..llama::LLAMA
};

const NAMES: &[(&str, &str)] =
    &[("post_attention_layernorm", "post_attention_norm"), ("post_feedforward_layernorm", "post_ffw_norm")];

fn build(loader: &mut Loader) -> Result<Network, Error> {
    if decoder::window(loader)?.is_some() {
        return Err(loader.bad_setting("attention.sliding_window", "makes this OLMo 3, which is not supported".into()));
    }
    let rope = decoder::rope(loader, Pairing::Halves)?;
    decoder::build(loader, |block| {
        let mut attention = block.attention(&rope)?;
        let Heads { queries, keys, size } = attention.heads;
        attention.norms.query = Some(block.norm_of_size("attn_q_norm", queries * size)?);
        attention.norms.key = Some(block.norm_of_size("attn_k_norm", keys * size)?);
        let bare = Block::new(Residual::new(Mixer::Attention(attention)), Residual::new(block.feed_forward()?));
        block.with_post_norms(bare)
    })
}
