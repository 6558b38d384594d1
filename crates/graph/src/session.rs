//! The mutable half of a model, and the one forward pass.

mod reading;
mod saving;
mod side_encoding;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ggml::Executor;
use kernels::{CacheType, Pool};

pub use self::side_encoding::SideEncoding;
use crate::batch::TokenRow;
use crate::lowering::{decoder_rows, encoder_rows};
use crate::network::State;
use crate::node::Root;
use crate::outputs::SpareLogits;
use crate::pass::{DeviceState, Interrupt, Lowered, Pass};
use crate::recurrence::{self, Recurrence};
use crate::storage::Storage;
use crate::window::Window;
use crate::{Adapters, Batch, Error, Model, Node, Offload, Outputs, Token};

/// Speculation changes a pass's width all the time, so a device keeps a plan for each width up to this.
const NARROW_ROWS: usize = 16;

/// How a session computes. Only the cache's types and the device can change a result.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// A pass with more rows is split into graphs of this many.
    pub rows_per_graph: usize,
    /// Without the cache, every pass computes each sequence again from its start.
    pub keep_cache: bool,
    /// Of keys and of values; by default, the model's own.
    pub cache_types: [Option<CacheType>; 2],
    /// Whether layers with a sliding window keep the tokens that it has left behind, as saving a sequence needs.
    pub keep_windows: bool,
    /// The layers that run on a GPU. A model with a [`Model::cpu_only_part`] refuses any.
    pub offload: Option<Offload>,
    /// While this is set, passes end early with [`Error::Interrupted`].
    pub interrupt: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            rows_per_graph: 512,
            keep_cache: true,
            cache_types: [None; 2],
            keep_windows: false,
            offload: None,
            interrupt: Arc::default(),
        }
    }
}

/// A model's KV cache, graph memory and threads.
pub struct Session {
    model: Arc<Model>,
    options: Options,
    cache_types: [CacheType; 2],
    pool: Rc<Pool>,
    storage: Rc<Storage>,
    state: State,
    /// For whole texts, once there has been one.
    passing_state: Option<State>,
    /// The distinct windows of the decoder's layers, and what frees their tokens if any has one.
    windows: Vec<Option<usize>>,
    window: Option<Window>,
    recurrence: Option<Recurrence>,
    device: Option<DeviceState>,
    executor: Executor,
    spare_logits: SpareLogits,
    rows_computed: usize,
}

#[derive(Clone, Copy)]
enum Side {
    Encoder,
    Decoder,
}

impl Session {
    /// Sessions that take turns, such as a model and its draft model, should share a pool.
    pub fn new(model: Arc<Model>, pool: Rc<Pool>, options: Options) -> Result<Self, Error> {
        if let Some(part) = model.cpu_only_part().filter(|_| options.offload.is_some()) {
            return Err(Error::Config(format!("this model has {part}, which only the CPU computes")));
        }
        let cache_types = options.cache_types.map(|chosen| chosen.unwrap_or_else(|| model.default_cache_type()));
        if options.offload.is_some() && cache_types.contains(&CacheType::Q8_0) {
            return Err(Error::Config("only the CPU has a Q8_0 cache; choose another type, or the device none".into()));
        }
        let windows = model.network.stack.windows();
        let widest_window = windows.iter().copied().flatten().max();
        let mut device = options.offload.map(|offload| DeviceState::new(offload, model.layer_count()));
        if let Some(device) = &mut device {
            device.is_exact = model.default_cache_type() == CacheType::F32;
            device.overflows_f16 = model.network.overflows_f16;
        }
        let is_recurrent = model.snapshot_bytes() > 0;
        let short_context = model.network.short_context;
        Ok(Self {
            state: model.network.new_state(cache_types),
            executor: Executor::new(options.offload.map(|offload| offload.device))?,
            storage: Rc::new(Storage { window: widest_window, is_recurrent, short_context, ..Storage::default() }),
            recurrence: is_recurrent.then(|| Recurrence::new(model.snapshot_interval())),
            window: widest_window.map(|size| Window::new(if options.keep_windows { usize::MAX } else { size })),
            passing_state: None,
            spare_logits: SpareLogits::default(),
            rows_computed: 0,
            model,
            options,
            cache_types,
            pool,
            windows,
            device,
        })
    }

    /// The model that it was made for.
    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    /// The layers that run on a GPU.
    pub fn offload(&self) -> Option<Offload> {
        self.options.offload
    }

    /// Whether tokens stay computed from one pass to the next.
    pub fn keeps_cache(&self) -> bool {
        self.options.keep_cache
    }

    /// Of keys and of values.
    pub fn cache_types(&self) -> [CacheType; 2] {
        self.cache_types
    }

    /// The cache that one token takes, with its share of the snapshots along a sequence.
    pub fn bytes_per_token(&self) -> usize {
        self.model.cache_bytes_per_token(self.cache_types)
    }

    /// The most rows in one graph, unless a single text has more.
    pub fn rows_per_graph(&self) -> usize {
        self.options.rows_per_graph
    }

    /// Whether its pool is [precise](Pool::precise).
    pub fn is_precise(&self) -> bool {
        self.pool.is_precise()
    }

    /// Tokens computed so far, the encoder's included.
    pub fn rows_computed(&self) -> usize {
        self.rows_computed
    }

    /// The empty start of a sequence. `source` is the encoder's input, and empty for a decoder-only model.
    /// It is encoded once, with the other new sources of the first pass that needs it.
    pub fn begin(&self, adapters: &Adapters, source: &[Token]) -> Node {
        self.begin_on(&self.model, adapters, source)
    }

    /// The same, for a sequence that `model` computes: the session's own, or a [variant](Model::variant) of it.
    /// A pass runs one graph for each model that it has rows of.
    pub fn begin_on(&self, model: &Arc<Model>, adapters: &Adapters, source: &[Token]) -> Node {
        assert_eq!(model.has_encoder(), !source.is_empty(), "a source needs an encoder, and the reverse");
        let mut variant = None;
        if !Arc::ptr_eq(model, &self.model) {
            assert!(model.can_share_cache_of(&self.model), "the model is no variant of the session's");
            variant = Some(model.clone());
        }
        Node::start(self.storage.clone(), variant, adapters.clone(), source)
    }

    /// The node whose logits begin the output for `prompt`: its last token, or the start token of a decoder that reads it.
    pub fn prompt(&self, adapters: &Adapters, prompt: &[Token]) -> Node {
        match self.model.decoder_start() {
            Some(start) => self.begin(adapters, prompt).child(start),
            None => self.begin(adapters, &[]).extend(prompt),
        }
    }

    /// Computes the logits that `batch` asks for.
    pub fn forward(&mut self, batch: &Batch) -> Result<Outputs, Error> {
        if self.device.is_none() {
            return self.compute(batch);
        }
        let together = self.compute_or_forget(batch)?;
        if together.are_finite() {
            return Ok(together);
        }
        let mut outputs = Outputs::new(&Batch::default(), &self.spare_logits);
        for alone in batch.one_by_one() {
            outputs.append(self.compute_or_forget(&alone)?);
        }
        Ok(outputs)
    }

    /// A GPU multiplies every slot and masks the scores, so one sequence's NaN reaches all the others, now and later.
    /// Nor does it stop writing when a pass is interrupted. After either, nothing in its cache can be trusted.
    fn compute_or_forget(&mut self, batch: &Batch) -> Result<Outputs, Error> {
        let outputs = self.compute(batch);
        if !outputs.as_ref().is_ok_and(Outputs::are_finite) {
            self.state.clear();
            self.storage.epoch.update(|epoch| epoch + 1);
        }
        outputs
    }

    fn compute(&mut self, batch: &Batch) -> Result<Outputs, Error> {
        let rows = batch.rows();
        self.check(&rows)?;
        for row in &rows {
            row.node.link.set_settled(false);
        }
        let mut outputs = Outputs::new(batch, &self.spare_logits);
        for (model, rows) in self.by_model(rows) {
            self.encode_new_sources(&model, &rows)?;
            // Equal parts, so that the last graph is not a small and inefficient one.
            let graphs = rows.len().div_ceil(self.options.rows_per_graph.max(1));
            for part in rows.chunks(rows.len().div_ceil(graphs)) {
                self.decode(&model, part, &mut outputs)?;
            }
        }
        if !self.options.keep_cache {
            self.state.forget_decoded_tokens();
        }
        Ok(outputs)
    }

    fn check(&self, rows: &[TokenRow]) -> Result<(), Error> {
        let readable_layers = if self.model.has_early_exits() { self.model.decoder_blocks() } else { 0 };
        for TokenRow { node, reads } in rows {
            assert!(Rc::ptr_eq(&node.link.root.storage, &self.storage), "the node belongs to another session");
            if let Some(layer) = reads.iter().flat_map(|(_, layers)| *layers).find(|&&layer| layer >= readable_layers) {
                return Err(Error::Config(format!("this model has no early layer {layer} to read")));
            }
        }
        Ok(())
    }

    /// Each model that has rows, with them in their order.
    fn by_model<'a>(&self, rows: Vec<TokenRow<'a>>) -> Vec<(Arc<Model>, Vec<TokenRow<'a>>)> {
        let mut groups: Vec<(Arc<Model>, Vec<TokenRow>)> = Vec::new();
        for row in rows {
            let model = row.node.link.root.variant.as_ref().unwrap_or(&self.model);
            match groups.iter_mut().find(|(known, _)| Arc::ptr_eq(known, model)) {
                Some((_, rows)) => rows.push(row),
                None => groups.push((model.clone(), vec![row])),
            }
        }
        groups
    }

    fn encode_new_sources(&mut self, model: &Model, rows: &[TokenRow]) -> Result<(), Error> {
        let mut waiting: Vec<&Root> = Vec::new();
        for root in rows.iter().map(|row| &*row.node.link.root).filter(|root| !root.is_encoded()) {
            if !waiting.iter().any(|&known| std::ptr::eq(known, root)) {
                waiting.push(root);
            }
        }
        let mut waiting = &waiting[..];
        while !waiting.is_empty() {
            // Every token of a source sees every other, so one source is never split.
            let mut total = 0;
            let fitting = waiting.iter().take_while(|root| {
                total += root.source.len();
                total <= self.options.rows_per_graph
            });
            let (roots, rest) = waiting.split_at(fitting.count().max(1));
            self.run(model, &encoder_rows(roots), Side::Encoder)?;
            for root in roots {
                root.mark_encoded();
            }
            waiting = rest;
        }
        Ok(())
    }

    fn decode(&mut self, model: &Model, rows: &[TokenRow], outputs: &mut Outputs) -> Result<(), Error> {
        if let Some(window) = &mut self.window {
            window.admit(rows);
        }
        let mut lowered = decoder_rows(rows, &self.windows);
        if let Some(recurrence) = &mut self.recurrence {
            lowered.runs = recurrence.admit(rows);
        }
        let logits = self.run(model, &lowered, Side::Decoder)?;
        recurrence::mark_written(rows, &lowered.runs);
        outputs.add(rows, &lowered, logits, model.vocabulary_size());
        for TokenRow { node, .. } in rows {
            node.link.set_settled(true);
            if self.options.keep_cache {
                node.link.mark_cached();
            }
        }
        Ok(())
    }

    /// Builds and runs one graph.
    fn run(&mut self, model: &Model, rows: &Lowered, side: Side) -> Result<Vec<f32>, Error> {
        model.check_generates()?;
        model.check_rows(rows)?;
        let lane = if self.device.is_some() && rows.tokens.len() <= NARROW_ROWS { rows.tokens.len() } else { 0 };
        let interrupt = Interrupt::new(&self.options.interrupt);
        let mut pass = Pass::new(&self.pool, &interrupt, self.device.as_mut());
        let logits = match side {
            Side::Decoder => model.network.decode(&mut pass, &self.state, rows),
            Side::Encoder => {
                model.network.encode(&mut pass, &self.state, rows);
                None
            }
        };
        if let Some(failure) = pass.device.and_then(|device| device.failure) {
            return Err(failure.into());
        }
        let spare = self.spare_logits.lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_default();
        let logits = self.executor.compute(lane, pass.graph, logits.map(|logits| logits.tensor), spare)?;
        self.rows_computed += rows.tokens.len();
        if interrupt.is_raised() { Err(Error::Interrupted) } else { Ok(logits) }
    }
}

#[cfg(test)]
mod tests;
