//! A loaded model, and what callers can ask about it.

use ggml::Device;
use gguf::names::{EMBEDDING, block_of};
use gguf::{Gguf, Tensor, TensorType};
use kernels::Precision;
use rustc_hash::FxHashMap;

use crate::loader::Loader;
use crate::matrix::{Matrix, Target};
use crate::network::Network;
use crate::stack::Block;
use crate::{AdapterFile, Error, Family, Offload, Token};

/// A model's configuration and mapped weights. Immutable, so threads can share it.
pub struct Model {
    pub(crate) network: Network,
    pub(crate) targets: FxHashMap<String, Target>,
    architecture: &'static str,
    replacements: Vec<Tensor>,
    notes: Vec<String>,
}

impl Model {
    /// Checks every setting and shape. `adapters` matter only if they replace whole tensors.
    pub fn load(file: &Gguf, adapters: &[&AdapterFile]) -> Result<Self, Error> {
        Self::build(file, adapters, None)
    }

    /// This model, which was loaded from `file`, with the whole tensors of `adapters` in place of the file's.
    /// A session of this model runs its variants too; see [`Session::begin_on`](crate::Session::begin_on).
    pub fn variant(&self, file: &Gguf, adapters: &[&AdapterFile]) -> Result<Self, Error> {
        Self::build(file, adapters, Some(self))
    }

    fn build(file: &Gguf, adapters: &[&AdapterFile], base: Option<&Self>) -> Result<Self, Error> {
        if file.metadata.get("general.type")? == Some("adapter") {
            return Err(Error::AdapterAsModel);
        }
        let architecture = file.metadata.require("general.architecture")?;
        for adapter in adapters {
            adapter.check_architecture(architecture)?;
        }
        let family = Family::of_architecture(architecture).ok_or_else(|| Error::Architecture(architecture.into()))?;
        let mut loader = Loader::new(file, architecture, adapters);
        loader.base = base.map(|base| &base.targets);
        let network = (family.build)(&mut loader)?;
        let replacements = adapters.iter().flat_map(|adapter| adapter.replacements()).cloned().collect();
        let notes = std::mem::take(&mut loader.notes);
        Ok(Self { network, targets: loader.finish()?, architecture: family.architecture, replacements, notes })
    }

    /// What the file left ambiguous, and how it was read. Users should see these.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The file's `general.architecture`.
    pub fn architecture(&self) -> &str {
        self.architecture
    }

    /// The number of logits for each token.
    pub fn vocabulary_size(&self) -> usize {
        self.network.decoder.embedding.vocabulary()
    }

    /// The context that the model was trained for. T5's relative positions have no such limit.
    pub fn trained_context(&self) -> Option<usize> {
        self.network.context
    }

    /// Whether the prompt goes to an encoder.
    pub fn has_encoder(&self) -> bool {
        self.network.encoder.is_some()
    }

    /// Whether the output head can be applied to early layers, as DoLa does.
    pub fn has_early_exits(&self) -> bool {
        !self.has_encoder()
    }

    /// The first token of the output of an encoder-decoder model; `None` for a decoder-only one.
    pub fn decoder_start(&self) -> Option<Token> {
        self.network.encoder.as_ref().map(|encoder| encoder.decoder_start)
    }

    /// The number of blocks in the decoder.
    pub fn decoder_blocks(&self) -> usize {
        self.network.decoder.blocks.len()
    }

    /// The blocks of all stacks, and one for the output head.
    pub fn layer_count(&self) -> usize {
        self.network.encoder_blocks() + self.decoder_blocks() + 1
    }

    /// Whether the output head is the embeddings.
    pub fn has_tied_embeddings(&self) -> bool {
        self.network.has_tied_embeddings
    }

    /// An F32 file computes in F32 throughout; any other caches in F16.
    pub fn default_precision(&self) -> Precision {
        let all_f32 = self.targets.values().all(|target| target.weight.tensor.kind == TensorType::F32);
        if all_f32 { Precision::F32 } else { Precision::F16 }
    }

    /// The size of the matrices that decoding one token reads.
    pub fn weight_bytes(&self) -> usize {
        let once_per_prompt =
            |name: &str| name.starts_with("enc.") || name.contains("cross_attn_k") || name.contains("cross_attn_v");
        self.matrices().filter(|(name, _)| !once_per_prompt(name)).map(|(_, matrix)| matrix.tensor.data().len()).sum()
    }

    /// The size of each layer's matrices, less those that `device` refuses.
    pub fn layer_bytes(&self, device: Device) -> Vec<usize> {
        let mut layers = vec![0; self.layer_count()];
        for (name, matrix) in self.matrices().filter(|(_, matrix)| matrix.suits(device)) {
            layers[self.layer_of(name)] += matrix.tensor.data().len();
        }
        layers
    }

    /// The names of the offloaded layers' matrices that the device cannot multiply by. They stay on the CPU.
    pub fn refused_matrices(&self, Offload { device, layers }: Offload) -> Vec<&str> {
        let refused = self
            .matrices()
            .filter(|(name, matrix)| self.layer_count() - self.layer_of(name) <= layers && !matrix.suits(device));
        refused.map(|(name, _)| name).collect()
    }

    fn layer_of(&self, matrix: &str) -> usize {
        let before = if matrix.starts_with("dec.") { self.network.encoder_blocks() } else { 0 };
        block_of(matrix).map_or(self.layer_count() - 1, |block| before + block)
    }

    fn matrices(&self) -> impl Iterator<Item = (&str, &Matrix)> {
        let multiplied = self.targets.iter().filter(|(name, _)| !name.ends_with(EMBEDDING));
        multiplied.map(|(name, target)| (name.as_str(), &target.weight))
    }

    /// The cache that one token takes, in the prompt or the output.
    pub fn cache_bytes_per_token(&self, precisions: [Precision; 2]) -> usize {
        let heads = self.network.decoder.blocks.iter().map(|block| block.attention.projections.heads);
        let values: usize = heads.map(|heads| heads.keys * heads.size).sum();
        values * (precisions[0].bytes() + precisions[1].bytes())
    }

    /// Whether a KV cache that was made for `other` suits this model.
    pub(crate) fn can_share_cache_of(&self, other: &Self) -> bool {
        let layout = |model: &Self| {
            let encoder = model.network.encoder.iter().flat_map(|encoder| &encoder.stack.blocks);
            let describe = |block: &Block| (block.cache_shapes(), block.attention.window);
            encoder.chain(&model.network.decoder.blocks).map(describe).collect::<Vec<_>>()
        };
        layout(self) == layout(other)
    }

    pub(crate) fn was_given(&self, replacement: &Tensor) -> bool {
        self.replacements.iter().any(|given| std::ptr::eq(given.data(), replacement.data()))
    }
}
