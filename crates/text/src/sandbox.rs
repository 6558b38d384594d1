//! Runs a template on a thread of its own, within limits of time, memory and stack.
//!
//! Counting a template's steps is not enough: one step can ask for a terabyte, and a failed allocation or a full stack
//! aborts the process. Nothing can end a thread from outside either. So the allocator puts a thread that passes a
//! limit to sleep for good, before it gets the memory, and the caller goes on without it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::Error;

const MAX_SECONDS: u32 = 3;
const MAX_HEAP_BYTES: usize = 256 << 20;
/// Recursion that allocates is stopped at this depth.
const MAX_STACK_BYTES: usize = 32 << 20;
/// The rest is for dropping a nested value, which does not allocate. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;
const TICKS_PER_SECOND: u32 = 100;

static ABANDONED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// What a template's thread shares with its caller.
#[derive(Default)]
struct Account {
    heap_bytes: AtomicUsize,
    stack_start: AtomicUsize,
    is_stopped: AtomicBool,
}

thread_local! {
    /// Null, except while this thread runs a template.
    static ACCOUNT: Cell<*const Account> = const { Cell::new(std::ptr::null()) };
}

/// The system's allocator, with a limit on the memory of chat templates.
///
/// A program that renders templates from untrusted files should make this its `#[global_allocator]`. Without it, only
/// their steps, their time and their output are limited.
pub struct TemplateAllocator;

impl TemplateAllocator {
    /// The memory that stopped templates hold. It comes back only when the process ends.
    pub fn abandoned_bytes() -> usize {
        ABANDONED_BYTES.load(Relaxed)
    }
}

fn stack_position() -> usize {
    let marker = 0u8;
    std::hint::black_box(&raw const marker).addr()
}

/// Notes that this thread is about to take and give back these many bytes. Never returns if it may not.
#[inline]
fn charge(taken: usize, freed: usize) {
    // SAFETY: the pointer is null, or set by a `Charging` that is alive on this thread and owns the account.
    let Some(account) = (unsafe { ACCOUNT.get().as_ref() }) else { return };
    let before = account.heap_bytes.load(Relaxed);
    let after = before.saturating_add(taken).saturating_sub(freed);
    let stack_bytes = account.stack_start.load(Relaxed).abs_diff(stack_position());
    let is_over = after > MAX_HEAP_BYTES || stack_bytes > MAX_STACK_BYTES || account.is_stopped.load(Relaxed);
    // A thread that is panicking may hold the panic hook's locks.
    if is_over && taken > freed && !std::thread::panicking() {
        ABANDONED_BYTES.fetch_add(before + stack_bytes, Relaxed);
        account.is_stopped.store(true, Relaxed);
        loop {
            std::thread::sleep(Duration::MAX);
        }
    }
    account.heap_bytes.store(after, Relaxed);
}

// SAFETY: every call goes on unchanged to the system's allocator, and `charge` neither allocates nor unwinds.
unsafe impl GlobalAlloc for TemplateAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout.size(), 0);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        charge(layout.size(), 0);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        charge(new_size, layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.realloc(pointer, layout, new_size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        charge(0, layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// While this lives, the thread's allocations are charged to the account.
struct Charging {
    _account: Arc<Account>,
}

impl Charging {
    fn start(account: Arc<Account>) -> Self {
        account.stack_start.store(stack_position(), Relaxed);
        ACCOUNT.set(Arc::as_ptr(&account));
        Self { _account: account }
    }
}

impl Drop for Charging {
    fn drop(&mut self) {
        ACCOUNT.set(std::ptr::null());
    }
}

/// The result of `work`, or the limit that it passed.
pub(crate) fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    let account = Arc::new(Account::default());
    let (sender, receiver) = mpsc::channel();
    let its_account = account.clone();
    let spawned = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let charging = Charging::start(its_account);
        let result = work();
        drop(charging);
        // The caller may have given up.
        let _ = sender.send(result);
    });
    spawned.map_err(|error| Error::Template(format!("there is not enough memory to run it ({error})")))?;
    // Counting ticks leaves out the time for which the process was suspended.
    for _ in 0..MAX_SECONDS * TICKS_PER_SECOND {
        match receiver.recv_timeout(Duration::from_secs(1) / TICKS_PER_SECOND) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Template("a value is out of range".into())),
            Err(RecvTimeoutError::Timeout) if account.is_stopped.load(Relaxed) => {
                let limit = MAX_HEAP_BYTES >> 20;
                return Err(Error::Template(format!(
                    "it was stopped: it needs over {limit} MiB, or nests without end"
                )));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    account.is_stopped.store(true, Relaxed);
    Err(Error::Template(format!("it was stopped after {MAX_SECONDS} s")))
}
