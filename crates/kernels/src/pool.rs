//! A work-stealing pool for parallel loops that last microseconds.
//!
//! A loop ends when its tasks are done, not when every thread has arrived. On a busy machine the caller
//! therefore does the work itself instead of waiting at a barrier for a thread that is not running.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crate::Isa;

/// A waiting thread spins through the gap between two loops, yields through the gap between two passes,
/// and then sleeps.
const SPINS: u32 = 400;
const YIELDS: u32 = 4000;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Shared {
    /// Each thread's unclaimed tasks: the first in the low half, the end in the high half. Neighbouring
    /// tasks read neighbouring memory, so a thread takes its own from the front and steals from the back.
    queues: Vec<Padded<AtomicU64>>,
    job: AtomicPtr<()>,
    loops_started: Padded<AtomicUsize>,
    unfinished: Padded<AtomicUsize>,
    panicked: AtomicBool,
    /// Kept until the loop has ended, because dropping one may panic again.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
    closing: AtomicBool,
}

impl Shared {
    fn claim(&self, queue: usize, own: bool) -> Option<usize> {
        let halves = |bounds: u64| (bounds as u32 as usize, (bounds >> 32) as usize);
        let shrink = |bounds: u64| {
            let (first, end) = halves(bounds);
            (first < end).then(|| if own { bounds + 1 } else { bounds - (1 << 32) })
        };
        let (first, end) = halves(self.queues[queue].0.fetch_update(AcqRel, Acquire, shrink).ok()?);
        Some(if own { first } else { end - 1 })
    }

    fn work(&self, thread: usize) {
        let mut done = 0;
        for queue in (thread..self.queues.len()).chain(0..thread) {
            while let Some(task) = self.claim(queue, queue == thread) {
                // SAFETY: `run` stores the job before it fills the queues, and does not return while a claimed
                // task is unfinished. This task counts as unfinished until the subtraction below.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job>() };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(task))) {
                    self.panics.lock().unwrap_or_else(PoisonError::into_inner).push(panic);
                    self.panicked.store(true, Relaxed);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, Release);
        }
    }

    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while !self.closing.load(Acquire) {
            self.work(thread);
            wait_until(|| self.loops_started.0.load(Acquire) != seen, thread::park);
            seen = self.loops_started.0.load(Acquire);
        }
    }
}

fn wait_until(ready: impl Fn() -> bool, rest: fn()) {
    let mut tries = 0u32;
    while !ready() {
        match tries {
            ..SPINS => std::hint::spin_loop(),
            SPINS..YIELDS => thread::yield_now(),
            _ => rest(),
        }
        tries = tries.saturating_add(1);
    }
}

/// The threads and the instruction set that kernels run on.
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    pub(crate) isa: Isa,
    is_precise: bool,
    pub(crate) repacks: bool,
    pub(crate) is_eager: Cell<bool>,
    /// A `Cell` keeps other threads from starting a loop. A task on this thread still can, through a thread-local.
    is_in_loop: Cell<bool>,
}

impl Pool {
    /// `threads` counts the caller, and may exceed the number of cores.
    pub fn new(threads: usize, isa: Isa) -> std::io::Result<Self> {
        let mut pool = Self::without_workers(threads.max(1), isa);
        for thread in 1..threads {
            let shared = pool.shared.clone();
            pool.workers.push(thread::Builder::new().spawn(move || shared.serve(thread))?);
        }
        Ok(pool)
    }

    fn without_workers(threads: usize, isa: Isa) -> Self {
        let queues = (0..threads).map(|_| Padded::default()).collect();
        let shared = Arc::new(Shared { queues, ..Shared::default() });
        Self {
            shared,
            workers: Vec::new(),
            isa,
            is_precise: false,
            repacks: false,
            is_eager: Cell::new(false),
            is_in_loop: Cell::new(false),
        }
    }

    /// Chooses whether quantised weights are multiplied by activations of sixteen bits, instead of eight.
    pub fn precise(mut self, is_precise: bool) -> Self {
        self.is_precise = is_precise;
        self
    }

    /// Chooses whether it [repacks](crate::Repacking) the matrices that it multiplies often. That changes no result.
    pub fn repacking(mut self, repacks: bool) -> Self {
        self.repacks = repacks;
        self
    }

    /// From now on, a matrix that it would repack some day is repacked at its next use.
    pub fn repack_eagerly(&self) {
        self.is_eager.set(true);
    }

    /// What [`Self::precise`] chose.
    pub fn is_precise(&self) -> bool {
        self.is_precise
    }

    /// The instructions that it computes with.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    pub(crate) fn activation_bytes(&self) -> usize {
        if self.is_precise { 2 } else { 1 }
    }

    /// The number of threads, the caller's included.
    pub fn threads(&self) -> usize {
        self.shared.queues.len()
    }

    /// Calls `job` once with each number below `tasks`. A loop inside a loop runs on the calling thread.
    ///
    /// If a task panics, so does this call, once the others are done. The pool stays usable.
    pub fn run(&self, tasks: usize, job: impl Fn(usize) + Sync) {
        if tasks <= 1 || self.workers.is_empty() || self.is_in_loop.get() {
            return (0..tasks).for_each(job);
        }
        assert!(tasks <= u32::MAX as usize);
        self.is_in_loop.set(true);
        let shared = &*self.shared;
        let job: Job = &job;
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.0.store(tasks, Relaxed);
        let bound = |thread: usize| (tasks * thread).div_ceil(self.threads()) as u64;
        for (thread, queue) in shared.queues.iter().enumerate() {
            queue.0.store(bound(thread) | bound(thread + 1) << 32, Release);
        }
        self.wake();
        shared.work(0);
        wait_until(|| shared.unfinished.0.load(Acquire) == 0, thread::yield_now);
        self.is_in_loop.set(false);
        if shared.panicked.load(Relaxed) {
            shared.panicked.store(false, Relaxed);
            let mut panics = std::mem::take(&mut *shared.panics.lock().unwrap_or_else(PoisonError::into_inner));
            std::panic::resume_unwind(panics.swap_remove(0));
        }
    }

    /// Calls `job` with the number and the contents of each run of `length` items.
    pub fn for_chunks<T: Send>(&self, items: &mut [T], length: usize, job: impl Fn(usize, &mut [T]) + Sync) {
        self.split(items, length, length * size_of::<T>(), job);
    }

    /// Calls `job` with the number of each item and the item, which stands for about `bytes` of work.
    pub fn for_each<T: Send>(&self, items: &mut [T], bytes: usize, job: impl Fn(usize, &mut T) + Sync) {
        self.split(items, 1, bytes, |index, item| job(index, &mut item[0]));
    }

    /// Does `job` for each item, with a pool for the loops inside it. If there are enough items to keep the threads
    /// busy, each thread takes whole items, which spares the waits between those loops.
    pub fn for_each_with_loops<T: Send>(&self, items: &mut [T], job: impl Fn(&Self, &mut T) + Sync) {
        if items.len() < 2 * self.threads() {
            return items.iter_mut().for_each(|item| job(self, item));
        }
        let (isa, is_precise, repacks, is_eager) = (self.isa, self.is_precise, self.repacks, self.is_eager.get());
        self.for_each(items, usize::MAX, |_, item| {
            let alone = Self::without_workers(1, isa).precise(is_precise).repacking(repacks);
            alone.is_eager.set(is_eager);
            job(&alone, item);
        });
    }

    fn split<T: Send>(&self, items: &mut [T], length: usize, chunk_bytes: usize, job: impl Fn(usize, &mut [T]) + Sync) {
        // Below this, handing work to another core costs more than doing it.
        const BYTES_PER_TASK: usize = 16 << 10;
        let chunks_per_task = BYTES_PER_TASK.div_ceil(chunk_bytes.max(1));
        let total = items.len();
        let start = AtomicPtr::new(items.as_mut_ptr());
        let step = chunks_per_task * length;
        self.run(total.div_ceil(step), |task| {
            let first = task * step;
            // SAFETY: each task runs once, and the tasks' ranges are disjoint parts of the borrowed slice.
            let part =
                unsafe { std::slice::from_raw_parts_mut(start.load(Relaxed).add(first), step.min(total - first)) };
            part.chunks_mut(length).zip(task * chunks_per_task..).for_each(|(chunk, index)| job(index, chunk));
        });
    }

    fn wake(&self) {
        self.shared.loops_started.0.fetch_add(1, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, Release);
        self.wake();
        for worker in self.workers.drain(..) {
            // Workers catch the panics of tasks, so there is nothing to pass on.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_in_every_loop() {
        let pool = Pool::new(4, Isa::best()).unwrap();
        let counts: Vec<_> = (0..40).map(|_| AtomicUsize::new(0)).collect();
        for round in 0..4000 {
            pool.run(round % 40 + 1, |task| _ = counts[task].fetch_add(1, Relaxed));
        }
        for (task, count) in counts.iter().enumerate() {
            assert_eq!(count.load(Relaxed), 100 * (40 - task));
        }
    }

    fn tasks_run_by(pool: &Pool, tasks: usize) -> usize {
        let count = AtomicUsize::new(0);
        pool.run(tasks, |_| _ = count.fetch_add(1, Relaxed));
        count.into_inner()
    }

    #[test]
    fn a_panic_in_a_task_reaches_the_caller_and_the_pool_works_again() {
        let pool = Pool::new(2, Isa::best()).unwrap();
        let panic = catch_unwind(AssertUnwindSafe(|| pool.run(8, |task| assert!(task != 7, "task seven"))));
        assert_eq!(panic.unwrap_err().downcast_ref::<&str>(), Some(&"task seven"));
        assert_eq!(tasks_run_by(&pool, 8), 8);
    }

    #[test]
    fn a_loop_inside_a_loop_runs_every_task_of_both() {
        thread_local!(static POOL: Pool = Pool::new(2, Isa::best()).unwrap());
        let inner_tasks = AtomicUsize::new(0);
        POOL.with(|pool| pool.run(64, |_| _ = inner_tasks.fetch_add(POOL.with(|pool| tasks_run_by(pool, 5)), Relaxed)));
        assert_eq!(inner_tasks.into_inner(), 64 * 5);
    }
}
