//! Runs work on a thread of its own, while the caller's thread sleeps without the GIL and wakes for signals and progress.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use engine::{Observer, Progress, Task};
use pyo3::prelude::*;

use crate::errors::{Failure, keyword_of};
use crate::forks::Busy;

pub const WAKING_INTERVAL: Duration = Duration::from_millis(50);
/// How long cancelled work is given to remove what it has half written.
pub const TIDYING_TIME: Duration = Duration::from_secs(5);
/// The limits on nesting in templates and schemas assume it.
const STACK_BYTES: usize = 8 << 20;

/// A label, a unit, what is done and the total.
type Position = (String, &'static str, u64, Option<u64>);

/// What the libraries have said, until Python's thread comes for it. No other thread ever takes the GIL.
#[derive(Clone, Default)]
pub struct Mailbox {
    notes: Arc<Mutex<Vec<String>>>,
    position: Arc<Mutex<Option<Position>>>,
    pub is_cancelled: Arc<AtomicBool>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Observer for Mailbox {
    fn note(&self, line: &str) {
        lock(&self.notes).push(line.into());
    }

    fn spelling(&self, name: &str) -> String {
        keyword_of(name).into()
    }

    fn begin(&self, task: Task) -> Box<dyn Progress> {
        let (label, unit) = match task {
            Task::Convert(name) => (format!("converting {name}"), "B"),
            Task::Download(name) => (name.into(), "B"),
            Task::Rows(name) => (name.into(), "rows"),
            Task::Compose => ("writing text to calibrate on".into(), "tokens"),
            Task::Calibrate => ("calibrating".into(), "%"),
            _ => (String::new(), "chunks"),
        };
        Box::new(Bar { label, unit, mailbox: self.clone() })
    }
}

struct Bar {
    label: String,
    unit: &'static str,
    mailbox: Mailbox,
}

impl Progress for Bar {
    fn update(&self, done: u64, total: Option<u64>) {
        *lock(&self.mailbox.position) = Some((self.label.clone(), self.unit, done, total));
    }

    fn is_cancelled(&self) -> bool {
        self.mailbox.is_cancelled.load(Relaxed)
    }
}

impl Mailbox {
    /// Passes its contents on to a `runner._display.Display`.
    pub fn empty_into(&self, display: &Bound<PyAny>) -> PyResult<()> {
        let (notes, position) = (std::mem::take(&mut *lock(&self.notes)), lock(&self.position).take());
        notes.into_iter().try_for_each(|note| display.call_method1("note", (note,)).map(drop))?;
        position.into_iter().try_for_each(|position| display.call_method1("advance", position).map(drop))
    }

    /// The result of `work`, which must report to this mailbox. An exception in Python, as from Ctrl-C, cancels it.
    pub fn wait_for<T: Send + 'static>(
        &self,
        display: &Bound<PyAny>,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> PyResult<T> {
        let (sender, receiver) = mpsc::channel();
        let busy = Busy::begin()?;
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                Err(Failure::new("InternalError", format!("this is a bug in runner: {}", text.unwrap_or_default())))
            });
            drop(busy);
            // The caller may have given up.
            let _ = sender.send(result);
        })?;
        let (py, receiver) = (display.py(), Mutex::new(receiver));
        loop {
            let result = receive(py, &receiver, WAKING_INTERVAL).ok();
            let shown = py.check_signals().and_then(|()| self.empty_into(display));
            if shown.is_err() && result.is_none() {
                self.is_cancelled.store(true, Relaxed);
                let _ = receive(py, &receiver, TIDYING_TIME);
            }
            shown?;
            if let Some(result) = result {
                return Ok(result?);
            }
        }
    }
}

pub fn receive<T: Send>(py: Python, receiver: &Mutex<Receiver<T>>, time: Duration) -> Result<T, RecvTimeoutError> {
    py.detach(|| lock(receiver).recv_timeout(time))
}
