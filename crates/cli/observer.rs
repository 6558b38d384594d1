//! Shows the libraries' notes and progress on the terminal.

use std::sync::Arc;

use engine::{Access, Observer, Progress, Task};
use indicatif::ProgressBar;

use crate::input::LEDGER;
use crate::{log, signals};

struct Terminal;

/// The usual access to the hub, with the terminal as its observer.
pub fn access() -> Access {
    let mut access = Access::default();
    access.observer = Arc::new(Terminal);
    access.ledger = LEDGER.clone();
    access
}

impl Observer for Terminal {
    fn note(&self, line: &str) {
        note!("{line}");
    }

    fn begin(&self, task: Task) -> Box<dyn Progress> {
        let (label, signals) = match task {
            // A conversion that is interrupted removes its partial file first.
            Task::Convert(name) => (format!("converting {name}"), Some(signals::defer())),
            Task::Download(name) => (name.into(), None),
            _ => (String::new(), None),
        };
        let bar = log::bar("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}, {eta} left", label, None);
        Box::new(Bar { bar, _signals: signals })
    }
}

struct Bar {
    bar: ProgressBar,
    _signals: Option<signals::Deferred>,
}

impl Progress for Bar {
    fn update(&self, done: u64, total: Option<u64>) {
        if let Some(total) = total {
            self.bar.set_length(total);
        }
        self.bar.set_position(done);
    }

    fn is_cancelled(&self) -> bool {
        signals::is_interrupted()
    }
}
