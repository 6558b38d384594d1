//! Qwen2 is Llama with biases, which every `Linear` takes if the file has them. Qwen3 norms its queries and keys.

use kernels::Pairing;

use super::family::Family;
use super::llama::{self, Defaults};
use crate::Error;
use crate::layers::{HeadNorms, Norm};
use crate::loader::Loader;
use crate::network::Network;

const DEFAULTS: Defaults = Defaults { context: 32_768, ..llama::DEFAULTS };

pub(super) const QWEN2: Family = Family {
    architecture: "qwen2",
    model_types: &["qwen2"],
    has_encoder: false,
    rope_pairing: Some(Pairing::Halves),
    read_config: |json, checkpoint| llama::read_config(json, checkpoint, DEFAULTS),
    tensor_name: llama::tensor_name,
    build: |loader| llama::build(loader, Pairing::Halves),
};

pub(super) const QWEN3: Family = Family {
    architecture: "qwen3",
    model_types: &["qwen3"],
    read_config: |json, checkpoint| llama::read_config(json, checkpoint, Defaults { head_size: Some(128), ..DEFAULTS }),
    build: build_qwen3,
    ..QWEN2
};

fn build_qwen3(loader: &mut Loader) -> Result<Network, Error> {
    let mut network = llama::build(loader, Pairing::Halves)?;
    let epsilon = llama::epsilon(loader)?;
    for (index, block) in network.decoder.blocks.iter_mut().enumerate() {
        let size = block.attention.projections.heads.size;
        let query = Norm::load(loader, &format!("blk.{index}.attn_q_norm"), size, epsilon)?;
        let key = Norm::load(loader, &format!("blk.{index}.attn_k_norm"), size, epsilon)?;
        block.attention.head_norms = Some(HeadNorms { query, key });
    }
    Ok(network)
}
