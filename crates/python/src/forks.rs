//! A forked process has none of its parent's threads, and their locks stay taken.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crate::errors::Failure;

static CALLS: AtomicUsize = AtomicUsize::new(0);
/// The process that made those calls.
static CALLER: AtomicU32 = AtomicU32::new(0);

/// Lives while a call does work on other threads.
pub struct Busy(());

impl Busy {
    pub fn begin() -> Result<Self, Failure> {
        if CALLS.load(SeqCst) > 0 && CALLER.load(SeqCst) != std::process::id() {
            let problem = "this process was forked while runner was at work; start it with the method \"spawn\"";
            return Err(Failure::new("ForkError", problem));
        }
        CALLER.store(std::process::id(), SeqCst);
        CALLS.fetch_add(1, SeqCst);
        Ok(Self(()))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
}

/// A value that only the process which made it may use or drop.
pub struct Owned<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub fn get(&self) -> Result<&T, Failure> {
        let value = self.value.as_ref().filter(|_| self.process == std::process::id());
        value.ok_or_else(|| Failure::new("ForkError", "this belongs to the process that this one was forked from"))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
