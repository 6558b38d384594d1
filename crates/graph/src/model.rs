//! A loaded model, and what every architecture provides.

use ggml::Device;
use gguf::names::{EMBEDDING, block_of};
use gguf::{Gguf, Tensor, TensorType};
use kernels::Precision;
use rustc_hash::FxHashMap;

use crate::batch::Lowered;
use crate::cache::{Cache, Heads};
use crate::llama::Llama;
use crate::loader::{Loader, Target};
use crate::matrix::Matrix;
use crate::pass::{Pass, Value};
use crate::t5::T5;
use crate::{AdapterFile, Error, Offload, Token};

/// The values of `general.architecture` that can be run. Mistral files say `llama`; mT5 and UMT5 say `t5`.
pub const ARCHITECTURES: [&str; 4] = ["llama", "qwen2", "qwen3", "t5"];

pub(crate) struct Shape {
    pub vocabulary: usize,
    pub heads: Heads,
    pub encoder_blocks: usize,
    pub decoder_blocks: usize,
    pub context: Option<usize>,
    pub window: Option<usize>,
    pub decoder_start: Option<Token>,
    pub tied: bool,
}

pub(crate) trait Network: Send + Sync {
    fn shape(&self) -> &Shape;

    /// Runs the encoder, if there is one, and leaves the keys and values of cross-attention in the cache.
    fn encode<'a>(&'a self, _pass: &mut Pass<'a>, _cache: &'a Cache, _rows: &'a Lowered<'a>) {}

    /// Caches the rows. Gives the logits of `rows.outputs` and then of `rows.early_outputs`, if there are any.
    fn decode<'a>(&'a self, pass: &mut Pass<'a>, cache: &'a Cache, rows: &'a Lowered<'a>) -> Option<Value<'a>>;
}

/// A model's configuration and mapped weights. Immutable, so threads can share it.
pub struct Model {
    pub(crate) network: Box<dyn Network>,
    pub(crate) targets: FxHashMap<String, Target>,
    architecture: String,
    replacements: Vec<Tensor>,
    notes: Vec<String>,
}

impl Model {
    /// Checks every setting and shape. `adapters` matter only if they replace whole tensors.
    pub fn load(file: &Gguf, adapters: &[&AdapterFile]) -> Result<Self, Error> {
        if file.metadata.get("general.type")? == Some("adapter") {
            return Err(Error::AdapterAsModel);
        }
        let architecture = file.metadata.require("general.architecture")?;
        adapters.iter().try_for_each(|adapter| adapter.check_architecture(architecture))?;
        let mut loader = Loader::new(file, architecture, adapters);
        let network: Box<dyn Network> = match architecture {
            "llama" | "qwen2" | "qwen3" => Box::new(Llama::load(&mut loader)?),
            "t5" => Box::new(T5::load(&mut loader)?),
            other => return Err(Error::Architecture(other.into())),
        };
        let replacements = adapters.iter().flat_map(|adapter| adapter.replacements()).cloned().collect();
        let notes = std::mem::take(&mut loader.notes);
        Ok(Self { network, targets: loader.finish()?, architecture: architecture.into(), replacements, notes })
    }

    /// What the file left ambiguous, and how it was read. Users should see these.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn architecture(&self) -> &str {
        &self.architecture
    }

    pub fn vocabulary_size(&self) -> usize {
        self.shape().vocabulary
    }

    /// The context that the model was trained for. T5's relative positions have no such limit.
    pub fn trained_context(&self) -> Option<usize> {
        self.shape().context
    }

    /// The first token of the output of an encoder-decoder model; `None` for a decoder-only one.
    pub fn decoder_start(&self) -> Option<Token> {
        self.shape().decoder_start
    }

    pub fn decoder_blocks(&self) -> usize {
        self.shape().decoder_blocks
    }

    /// The blocks of all stacks, and one for the output head.
    pub fn layer_count(&self) -> usize {
        self.shape().encoder_blocks + self.shape().decoder_blocks + 1
    }

    pub fn has_tied_embeddings(&self) -> bool {
        self.shape().tied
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
        let before = if matrix.starts_with("dec.") { self.shape().encoder_blocks } else { 0 };
        block_of(matrix).map_or(self.layer_count() - 1, |block| before + block)
    }

    fn matrices(&self) -> impl Iterator<Item = (&str, &Matrix)> {
        let multiplied = self.targets.iter().filter(|(name, _)| !name.ends_with(EMBEDDING));
        multiplied.map(|(name, target)| (name.as_str(), &target.weight))
    }

    /// The cache that one token takes, in the prompt or the output.
    pub fn cache_bytes_per_token(&self, precisions: [Precision; 2]) -> usize {
        let Shape { heads, decoder_blocks, .. } = self.shape();
        decoder_blocks * heads.keys * heads.size * (precisions[0].bytes() + precisions[1].bytes())
    }

    pub(crate) fn shape(&self) -> &Shape {
        self.network.shape()
    }

    pub(crate) fn was_given(&self, replacement: &Tensor) -> bool {
        self.replacements.iter().any(|given| std::ptr::eq(given.data(), replacement.data()))
    }
}
