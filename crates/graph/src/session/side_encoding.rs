//! Encodes a long source on a thread of its own.
//!
//! Every token of a source sees every other, so it cannot be computed in pieces between other passes. A second session
//! computes it instead, and its keys and values are copied over. They have the bits that this session would give them.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use kernels::Pool;

use super::{Options, Session, Side};
use crate::lowering::encoder_rows;
use crate::{Adapters, Error, Node, Token};

/// As much as a program's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// A source that another thread is encoding. Dropping this stops that thread.
pub struct SideEncoding {
    start: Node,
    thread: Option<JoinHandle<Result<Vec<u8>, Error>>>,
    interrupt: Arc<AtomicBool>,
}

impl SideEncoding {
    /// Whether `node` is a token of a sequence that reads this source.
    pub fn is_for(&self, node: &Node) -> bool {
        Rc::ptr_eq(&self.start.link.root, &node.link.root)
    }

    /// Whether [`Session::finish_encoding`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for SideEncoding {
    fn drop(&mut self) {
        self.interrupt.store(true, Ordering::Relaxed);
    }
}

impl Session {
    /// Whether `prompt` goes to an encoder, and is longer than a graph should be. A GPU's cache cannot be copied, so
    /// there no source counts as long.
    pub fn is_long_source(&self, prompt: &[Token]) -> bool {
        self.model.has_encoder() && self.device.is_none() && prompt.len() > self.options.rows_per_graph
    }

    /// Whether the sequence of `node` has such a source, which is still to be encoded.
    pub fn awaits_long_source(&self, node: &Node) -> bool {
        let root = &node.link.root;
        !root.is_encoded() && self.is_long_source(&root.source)
    }

    /// Begins to encode the source of `node` on `threads` other threads, which give way to those of this session.
    pub fn begin_encoding(&self, node: &Node, threads: usize) -> Result<SideEncoding, Error> {
        let root = &node.link.root;
        let model = root.variant.clone().unwrap_or_else(|| self.model.clone());
        let adapters = root.adapters.clone();
        let source = root.source.clone();
        let interrupt = Arc::<AtomicBool>::default();
        let its_interrupt = interrupt.clone();
        let cache_types = self.cache_types.map(Some);
        let isa = self.pool.isa();
        let is_precise = self.pool.is_precise();
        let encode = move || {
            lower_priority();
            let pool = Pool::new(threads, isa).map_err(no_thread)?.precise(is_precise);
            let options = Options { cache_types, interrupt: its_interrupt, ..Options::default() };
            Self::new(model, pool.into(), options)?.encode_to_bytes(&adapters, &source)
        };
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(encode).map_err(no_thread)?;
        Ok(SideEncoding { start: node.truncated(0), thread: Some(thread), interrupt })
    }

    /// Waits for `encoding`, and takes its keys and values.
    pub fn finish_encoding(&mut self, mut encoding: SideEncoding) -> Result<(), Error> {
        let thread = encoding.thread.take().expect("only this takes the thread");
        let bytes = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let root = &encoding.start.link.root;
        let mut rest = &bytes[..];
        for cache in self.state.decoder.iter().filter_map(|state| state.source.as_ref()) {
            let restored =
                cache.host.borrow_mut().restore(&self.pool, &mut rest, root.source.len(), 0, &root.source_slots);
            restored.expect("both sessions have caches of one shape");
        }
        root.mark_encoded();
        Ok(())
    }

    /// The threads that it computes with.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn encode_to_bytes(mut self, adapters: &Adapters, source: &[Token]) -> Result<Vec<u8>, Error> {
        let start = self.begin(adapters, source);
        let root = &*start.link.root;
        self.run(&self.model.clone(), &encoder_rows(&[root]), Side::Encoder)?;
        let mut bytes = Vec::new();
        for cache in self.state.decoder.iter().filter_map(|state| state.source.as_ref()) {
            cache.host.borrow().save(&root.source_slots, &mut bytes).expect("writing to memory cannot fail");
        }
        Ok(bytes)
    }
}

fn no_thread(error: std::io::Error) -> Error {
    Error::Config(format!("no thread can be started to encode the prompt: {error}"))
}

/// Only Linux has a priority for each thread. The threads that this one starts inherit it.
fn lower_priority() {
    // Where that is not allowed, the thread only competes with the others.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(15);
}
