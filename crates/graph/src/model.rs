//! A loaded model, and what callers can ask about it.

use ggml::Device;
use gguf::names::{LOGIT_OFFSET, OMITTED_PARTS, block_of, is_of_readout};
use gguf::{Gguf, Tensor, TensorType};
use kernels::CacheType;
use rustc_hash::FxHashMap;

use crate::block::Block;
use crate::head_config::{HeadConfig, Pooling, Purpose};
use crate::layers::Readout;
use crate::loader::Loader;
use crate::matrix::{Matrix, Role, Target};
use crate::network::{Context, Network};
use crate::pass::Lowered;
use crate::{AdapterFile, Error, Family, Offload, Token};

pub(crate) const BALANCED: &str = "calibration has rescaled this model's final norm and output matrix together, so nothing \
    else can read or change them; use the unquantised model";

/// That of the adapter which brings one, and else the file's.
fn head_config(file: &Gguf, adapters: &[&AdapterFile]) -> Result<HeadConfig, Error> {
    let with_heads = adapters.iter().filter(|adapter| adapter.has_head());
    let heads: Vec<_> =
        with_heads.map(|adapter| HeadConfig::read(&adapter.gguf().metadata)).collect::<Result<_, _>>()?;
    match &heads[..] {
        [] => HeadConfig::read(&file.metadata),
        [first, others @ ..] if others.iter().all(|other| other == first && other.labels.is_empty()) => {
            Ok(first.clone())
        }
        _ => Err(Error::Adapter("another of the adapters brings a head too, and a row can have only one".into())),
    }
}

/// A model's configuration and mapped weights. Immutable, so threads can share it.
pub struct Model {
    pub(crate) network: Network,
    pub(crate) readout: Readout,
    pub(crate) targets: FxHashMap<String, Target>,
    architecture: &'static str,
    pub(crate) replacements: Vec<Tensor>,
    pub(crate) inferred_flags: Vec<(&'static str, bool)>,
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
        let architecture = file.metadata.architecture()?;
        for adapter in adapters {
            adapter.check_architecture(architecture)?;
        }
        let family = Family::require(architecture)?;
        let mut loader = Loader::new(file, architecture, adapters);
        loader.base = base.map(|base| &base.targets);
        loader.is_encoder_only = family.is_encoder_only();
        let head = head_config(file, adapters)?;
        loader.has_readout = head.purpose.is_some();
        let mut network = (family.build)(&mut loader)?;
        // Its matrices come last, so those of the body have the same numbers under any head.
        let readout = Readout::load(&mut loader, head, network.classifier)?;
        network.head = network.head.filter(|_| readout.config.purpose.is_none());
        if let Some(offset) = file.metadata.get::<Vec<f32>>(LOGIT_OFFSET)? {
            if offset.len() != network.stack.embedding.width() {
                return Err(Error::Config(format!("{LOGIT_OFFSET} is not as long as a token's state")));
            }
            let mut replaced = adapters.iter().flat_map(|adapter| adapter.replacements());
            let is_changed = replaced.any(|tensor| tensor.name.starts_with("output"));
            match network.head.as_mut().filter(|_| !is_changed) {
                Some(head) => head.offset = Some(offset.into()),
                None => return Err(Error::Adapter(BALANCED.into())),
            }
        }
        let replacements = adapters.iter().flat_map(|adapter| adapter.replacements()).cloned().collect();
        let mut notes = std::mem::take(&mut loader.notes);
        if let Some(parts) = file.metadata.get::<&str>(OMITTED_PARTS)? {
            notes.push(format!("this model runs as text only; the checkpoint's {parts} is left out"));
        }
        let inferred_flags = std::mem::take(&mut loader.inferred_flags);
        let targets = loader.finish()?;
        Ok(Self { network, readout, targets, architecture: family.architecture, replacements, inferred_flags, notes })
    }

    /// What the file left ambiguous, and how it was read. Users should see these.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The file's `general.architecture`.
    pub fn architecture(&self) -> &str {
        self.architecture
    }

    /// What it gives for a text. `None` for an encoder without a head.
    pub fn purpose(&self) -> Option<Purpose> {
        self.readout.config.purpose.or(self.network.head.as_ref().map(|_| Purpose::Generate))
    }

    /// The settings of its head, if that gives a vector or labels.
    pub fn head(&self) -> &HeadConfig {
        &self.readout.config
    }

    /// Refuses a model that has no logits over its vocabulary.
    pub fn check_generates(&self) -> Result<(), Error> {
        match self.purpose() {
            Some(Purpose::Generate) => Ok(()),
            other => Err(Error::DoesNotGenerate(other.map_or("an encoder without a head", Purpose::noun))),
        }
    }

    /// The number of values in a token's state.
    pub fn width(&self) -> usize {
        self.network.stack.embedding.width()
    }

    /// The number of values in its embedding of a text, with this `pooling` in place of its own.
    pub fn embedding_width(&self, pooling: Option<Pooling>) -> usize {
        let poolings = if pooling.is_some() { 1 } else { self.head().pooling.len().max(1) };
        let dense = self.readout.outputs().filter(|_| self.purpose() == Some(Purpose::Embed));
        dense.unwrap_or(poolings * self.width())
    }

    /// Whether a token also sees those after it.
    pub fn looks_ahead(&self) -> bool {
        self.has_encoder() || !self.network.stack.is_causal
    }

    /// Whether an adapter has replaced any of its tensors but those of a head.
    pub(crate) fn has_own_body(&self) -> bool {
        self.replacements.iter().any(|tensor| !is_of_readout(&tensor.name))
    }

    pub(crate) fn is_balanced(&self) -> bool {
        self.network.head.as_ref().is_some_and(|head| head.offset.is_some())
    }

    /// Whether a factor can move from its final norm into a column of its output matrix.
    pub fn can_be_balanced(&self) -> bool {
        let is_plain = self.network.head.as_ref().is_some_and(|head| head.soft_cap.is_none());
        is_plain && self.has_early_exits()
    }

    /// The number of logits for each token.
    pub fn vocabulary_size(&self) -> usize {
        self.network.stack.embedding.vocabulary()
    }

    /// The context that the model was trained for. T5's relative positions have no such limit.
    pub fn trained_context(&self) -> Option<usize> {
        match self.network.context {
            Context::Unlimited => None,
            Context::Trained(tokens) | Context::Limited(tokens) => Some(tokens),
        }
    }

    /// The most tokens in a sequence, if the model has a table of positions that ends there.
    pub fn position_limit(&self) -> Option<usize> {
        if let Context::Limited(tokens) = self.network.context { Some(tokens) } else { None }
    }

    /// Refuses a sequence of more tokens than the model has positions for.
    pub fn check_length(&self, tokens: usize) -> Result<(), Error> {
        match self.position_limit() {
            Some(limit) if tokens > limit => {
                Err(Error::Config(format!("this needs {tokens} positions, and the model has only {limit}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_rows(&self, rows: &Lowered) -> Result<(), Error> {
        let size = self.vocabulary_size();
        if let Some(&token) = rows.tokens.iter().find(|&&token| token as usize >= size) {
            return Err(Error::Token { token, size });
        }
        self.check_length(rows.positions.iter().max().map_or(0, |last| last + 1))
    }

    /// What this model has that keeps it on the CPU, such as `experts`. `None` if a GPU can run it.
    pub fn cpu_only_part(&self) -> Option<&'static str> {
        self.network.cpu_only_part()
    }

    /// Whether the prompt goes to an encoder.
    pub fn has_encoder(&self) -> bool {
        self.network.encoder.is_some()
    }

    /// Whether the output head can be applied to early layers, as DoLa does.
    pub fn has_early_exits(&self) -> bool {
        !self.has_encoder() && !self.is_balanced()
    }

    /// The first token of the output of an encoder-decoder model; `None` for a decoder-only one.
    pub fn decoder_start(&self) -> Option<Token> {
        self.network.encoder.as_ref().map(|encoder| encoder.decoder_start)
    }

    /// The token that every output of this model begins with, if it has one.
    pub fn forced_first_token(&self) -> Option<Token> {
        self.network.encoder.as_ref()?.forced_first
    }

    /// The number of blocks in the decoder.
    pub fn decoder_blocks(&self) -> usize {
        self.network.stack.blocks.len()
    }

    /// The blocks of all stacks, and one for the output head.
    pub fn layer_count(&self) -> usize {
        self.network.encoder_blocks() + self.decoder_blocks() + 1
    }

    /// Whether the output head is the embeddings.
    pub fn has_tied_embeddings(&self) -> bool {
        self.network.has_tied_embeddings
    }

    /// An F32 file computes in F32 throughout; so does the attention of a model that keeps no keys. Others cache in F16.
    pub fn default_cache_type(&self) -> CacheType {
        let all_f32 = self.targets.values().all(|target| target.weight.tensor.kind == TensorType::F32);
        if all_f32 || self.network.head.is_none() { CacheType::F32 } else { CacheType::F16 }
    }

    /// The size of the matrices that decoding one token reads.
    pub fn weight_bytes(&self) -> usize {
        let once_per_prompt =
            |name: &str| name.starts_with("enc.") || name.contains("cross_attn_k") || name.contains("cross_attn_v");
        self.targets.iter().filter(|(name, _)| !once_per_prompt(name)).map(|(_, target)| target.bytes_per_token()).sum()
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
        let multiplied = self.targets.iter().filter(|(_, target)| target.role != Role::Table);
        multiplied.map(|(name, target)| (name.as_str(), &target.weight))
    }

    /// The cache that one token takes, in the prompt or the output, with its share of the snapshots along a sequence.
    pub fn cache_bytes_per_token(&self, [keys, values]: [CacheType; 2]) -> usize {
        let heads = self.network.stack.blocks.iter().filter_map(|block| block.state_shape().own);
        let cached: usize =
            heads.map(|heads| heads.keys * (keys.head_bytes(heads.size) + values.head_bytes(heads.size))).sum();
        cached + self.snapshot_bytes().div_ceil(self.snapshot_interval())
    }

    /// Whether every token of a sequence this long is rotated with LongRoPE's long factors.
    pub fn has_long_rotation(&self, tokens: usize) -> bool {
        self.network.short_context.is_some_and(|most| tokens > most)
    }

    /// The number of keys that one token has in all layers, which is also that of its values.
    fn cached_values(&self) -> usize {
        let heads = self.network.stack.blocks.iter().filter_map(|block| block.state_shape().own);
        heads.map(|heads| heads.keys * heads.size).sum()
    }

    /// The size of the state of all recurrent layers, which is kept at each end and fork of a sequence. Most models
    /// have none.
    pub fn snapshot_bytes(&self) -> usize {
        self.network.stack.blocks.iter().map(|block| block.state_shape().snapshot).sum::<usize>() * size_of::<f32>()
    }

    /// The tokens between two snapshots along a sequence. The larger a snapshot is beside a token's keys, the more.
    pub(crate) fn snapshot_interval(&self) -> usize {
        (self.snapshot_bytes() / (16 * self.cached_values()).max(1)).next_power_of_two().clamp(16, 512)
    }

    /// Whether a KV cache that was made for `other` suits this model.
    pub(crate) fn can_share_cache_of(&self, other: &Self) -> bool {
        let layout = |model: &Self| {
            let encoder = model.network.encoder.iter().flat_map(|encoder| &encoder.stack.blocks);
            encoder.chain(&model.network.stack.blocks).map(Block::state_shape).collect::<Vec<_>>()
        };
        layout(self) == layout(other)
    }

    pub(crate) fn was_given(&self, replacement: &Tensor) -> bool {
        self.replacements.iter().any(|given| std::ptr::eq(given.data(), replacement.data()))
    }
}
