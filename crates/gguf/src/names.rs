//! GGUF's conventions for naming tensors.

/// The token embeddings.
pub const EMBEDDING: &str = "token_embd.weight";
/// Absent when the output head is tied to the embeddings.
pub const HEAD: &str = "output.weight";

/// The metadata key that holds a model's generation_config.json. Only files from runner's converter have it.
pub const GENERATION_CONFIG: &str = "runner.generation_config";

/// The metadata key that names what the converter left out of a checkpoint or an adapter, such as `vision tower`.
pub const OMITTED_PARTS: &str = "runner.omitted_parts";

/// The number in a name such as `dec.blk.3.ffn_up.weight`.
pub fn block_of(name: &str) -> Option<usize> {
    name.split('.').find_map(|part| part.parse().ok())
}
