//! GGUF's conventions for naming tensors.

/// The token embeddings.
pub const EMBEDDING: &str = "token_embd.weight";
/// Absent when the output head is tied to the embeddings.
pub const HEAD: &str = "output.weight";

/// The metadata key that holds a model's generation_config.json. Only files from runner's converter have it.
pub const GENERATION_CONFIG: &str = "runner.generation_config";

/// The metadata key that says, as JSON, what a model or an adapter gives in place of text.
pub const HEAD_CONFIG: &str = "runner.head";

/// The metadata key of a balanced output matrix. The final state's product with it is added to every logit.
pub const LOGIT_OFFSET: &str = "runner.logit_offset";

/// The metadata key that names what the converter left out of a checkpoint or an adapter, such as `vision tower`.
pub const OMITTED_PARTS: &str = "runner.omitted_parts";

/// What stands before the metadata keys that say how a file was calibrated. They are no part of a model's hash.
pub const CALIBRATION: &str = "general.calibration.";

/// What stands before the architecture of a model that other programs would get wrong, so that they refuse it.
pub const ONLY_FOR_RUNNER: &str = "runner-";

/// What stands before a vector's name in the metadata key that holds its values, if the tensor has been scaled for
/// llama.cpp.
pub const UNSCALED: &str = "runner.unscaled.";

/// The architecture that a value of `general.architecture` stands for.
pub fn plain_architecture(stored: &str) -> &str {
    stored.strip_prefix(ONLY_FOR_RUNNER).unwrap_or(stored)
}

/// Whether the tensor `name` belongs to a classifier's head or to an embedder's dense layers.
pub fn is_of_readout(name: &str) -> bool {
    name.starts_with("cls.") || name.starts_with("dense_")
}

/// The number in a name such as `dec.blk.3.ffn_up.weight`.
pub fn block_of(name: &str) -> Option<usize> {
    name.split('.').find_map(|part| part.parse().ok())
}
