//! The mutable half of a model, and the one forward pass.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ggml::Executor;
use kernels::{Pool, Precision};

use crate::batch::{Lowered, Row};
use crate::cache::Cache;
use crate::interrupt::Interrupt;
use crate::node::{Root, Storage};
use crate::offload::DeviceState;
use crate::pass::Pass;
use crate::{Adapters, Batch, Error, Model, Node, Offload, Outputs, Token};

/// Speculation changes a pass's width all the time, so a device keeps a plan for each width up to this.
const NARROW_ROWS: usize = 16;

/// How a session computes. Only the precisions and the device can change a result.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// A pass with more rows is split into graphs of this many.
    pub rows_per_graph: usize,
    /// Without the cache, every pass computes each sequence again from its start.
    pub keep_cache: bool,
    /// Of keys and of values; by default, the model's own.
    pub precisions: [Option<Precision>; 2],
    pub offload: Option<Offload>,
    /// While this is set, passes end early with [`Error::Interrupted`].
    pub interrupt: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        Self { rows_per_graph: 512, keep_cache: true, precisions: [None; 2], offload: None, interrupt: Arc::default() }
    }
}

/// A model's cache, graph memory and threads.
pub struct Session {
    model: Arc<Model>,
    options: Options,
    pool: Rc<Pool>,
    storage: Rc<Storage>,
    cache: Cache,
    device: Option<DeviceState>,
    executor: Executor,
    rows_computed: usize,
}

impl Session {
    /// Sessions that take turns, such as a model and its draft model, should share a pool.
    pub fn new(model: Arc<Model>, pool: Rc<Pool>, options: Options) -> Result<Self, Error> {
        let precisions = options.precisions.map(|chosen| chosen.unwrap_or_else(|| model.default_precision()));
        Ok(Self {
            cache: Cache::new(model.decoder_blocks(), model.shape().heads, precisions),
            device: options.offload.map(|offload| DeviceState::new(offload, &model)),
            executor: Executor::new(options.offload.map(|offload| offload.device))?,
            storage: Rc::default(),
            rows_computed: 0,
            model,
            options,
            pool,
        })
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    pub fn offload(&self) -> Option<Offload> {
        self.options.offload
    }

    /// Of keys and of values.
    pub fn precisions(&self) -> [Precision; 2] {
        self.cache.encoder.precisions
    }

    /// Tokens computed so far, the encoder's included.
    pub fn rows_computed(&self) -> usize {
        self.rows_computed
    }

    /// The empty start of a sequence. `source` is the encoder's input, and empty for a decoder-only model.
    /// It is encoded once, with the other new sources of the first pass that needs it.
    pub fn begin(&self, adapters: &Adapters, source: &[Token]) -> Node {
        assert_eq!(
            source.is_empty(),
            self.model.decoder_start().is_none(),
            "a source needs an encoder, and the reverse"
        );
        Node::start(self.storage.clone(), adapters.clone(), source)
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
        if let (outputs, true) = self.compute_or_forget(batch)? {
            return Ok(outputs);
        }
        let mut outputs = Outputs::new(&Batch::default(), self.model.vocabulary_size());
        for alone in batch.one_by_one() {
            outputs.append(self.compute_or_forget(&alone)?.0);
        }
        Ok(outputs)
    }

    /// A device multiplies every cell and masks the scores, so one sequence's NaN reaches all the others, now and
    /// later. Nor does it stop writing when a pass is interrupted. After either, nothing in its cache can be trusted.
    /// Also says whether the logits are finite.
    fn compute_or_forget(&mut self, batch: &Batch) -> Result<(Outputs, bool), Error> {
        let outputs = self.compute(batch);
        let is_sound = outputs.as_ref().is_ok_and(Outputs::are_finite);
        if !is_sound {
            self.cache.clear();
            self.storage.epoch.update(|epoch| epoch + 1);
        }
        Ok((outputs?, is_sound))
    }

    fn compute(&mut self, batch: &Batch) -> Result<Outputs, Error> {
        let rows = batch.rows();
        self.check(&rows)?;
        self.encode_new_sources(&rows)?;
        let mut outputs = Outputs::new(batch, self.model.vocabulary_size());
        // Equal parts, so that the last graph is not a small and inefficient one.
        let graphs = rows.len().div_ceil(self.options.rows_per_graph.max(1)).max(1);
        for rows in rows.chunks(rows.len().div_ceil(graphs).max(1)) {
            let lowered = Lowered::causal(rows, self.model.shape().window);
            let logits = self.run(&lowered, Stack::Decoder)?;
            outputs.add(rows, &lowered, logits);
            if self.options.keep_cache {
                rows.iter().for_each(|row| row.node.0.mark_cached());
            }
        }
        if !self.options.keep_cache {
            self.cache.own.iter().for_each(|layer| layer.clear());
        }
        Ok(outputs)
    }

    fn check(&self, rows: &[Row]) -> Result<(), Error> {
        let readable_layers = if self.model.decoder_start().is_none() { self.model.decoder_blocks() } else { 0 };
        for Row { node, reads } in rows {
            assert!(Rc::ptr_eq(&node.0.root.storage, &self.storage), "the node belongs to another session");
            if let Some(layer) = reads.iter().flat_map(|(_, layers)| *layers).find(|&&layer| layer >= readable_layers) {
                return Err(Error::Config(format!("this model has no early layer {layer} to read")));
            }
        }
        Ok(())
    }

    fn encode_new_sources(&mut self, rows: &[Row]) -> Result<(), Error> {
        let mut waiting: Vec<&Root> = Vec::new();
        for root in rows.iter().map(|row| &*row.node.0.root).filter(|root| !root.is_encoded()) {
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
            self.run(&Lowered::sources(roots), Stack::Encoder)?;
            roots.iter().for_each(|root| root.mark_encoded());
            waiting = rest;
        }
        Ok(())
    }

    fn run(&mut self, rows: &Lowered, stack: Stack) -> Result<Vec<f32>, Error> {
        let size = self.model.vocabulary_size();
        if let Some(&token) = rows.tokens.iter().find(|&&token| token as usize >= size) {
            return Err(Error::Token { token, size });
        }
        let lane = if self.device.is_some() && rows.tokens.len() <= NARROW_ROWS { rows.tokens.len() } else { 0 };
        let interrupt = Interrupt::new(&self.options.interrupt);
        let mut pass = Pass::new(&self.pool, &interrupt, self.device.as_mut());
        let logits = match stack {
            Stack::Decoder => self.model.network.decode(&mut pass, &self.cache, rows),
            Stack::Encoder => {
                self.model.network.encode(&mut pass, &self.cache, rows);
                None
            }
        };
        if let Some(failure) = pass.device.and_then(|device| device.failure) {
            return Err(failure.into());
        }
        let logits = self.executor.run(lane, pass.graph, logits.map(|logits| logits.tensor))?;
        self.rows_computed += rows.tokens.len();
        if interrupt.is_raised() { Err(Error::Interrupted) } else { Ok(logits) }
    }
}

enum Stack {
    Encoder,
    Decoder,
}

#[cfg(test)]
mod tests;
