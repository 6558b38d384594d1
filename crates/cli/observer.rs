//! Shows the libraries' notes and progress on the terminal.

use std::sync::{Arc, LazyLock, OnceLock};

use engine::{Access, Observer, Progress, Task};
use indicatif::ProgressBar;

use crate::{log, signals, spelling};

struct Terminal;

/// The usual access to the hub, with the terminal as its observer and one ledger for the whole run.
pub fn access() -> Access {
    static ACCESS: LazyLock<Access> = LazyLock::new(|| {
        let mut access = Access::default();
        access.observer = Arc::new(Terminal);
        access
    });
    ACCESS.clone()
}

impl Observer for Terminal {
    fn note(&self, line: &str) {
        note!("{line}");
    }

    fn spelling(&self, name: &str) -> String {
        spelling::flag_of(name)
    }

    fn begin(&self, task: Task) -> Box<dyn Progress> {
        let (label, unit) = match task {
            Task::Convert(name) => (format!("converting {name}"), None),
            Task::Download(name) => (name.into(), None),
            Task::Rows(name) => (name.into(), Some("rows")),
            Task::Compose => ("writing text to calibrate on".into(), Some("tokens")),
            Task::Calibrate => ("calibrating".into(), Some("%")),
            _ => (String::new(), Some("chunks")),
        };
        // Work that writes must first leave its output whole.
        let signals = match task {
            Task::Convert(_) | Task::Rows(_) | Task::Write => Some(signals::defer()),
            Task::Prepare => Some(signals::allow()),
            _ => None,
        };
        Box::new(Bar { label, unit, bar: OnceLock::new(), _signals: signals })
    }
}

struct Bar {
    label: String,
    /// `None` for bytes.
    unit: Option<&'static str>,
    /// It shows from the first update on.
    bar: OnceLock<ProgressBar>,
    _signals: Option<signals::Deferred>,
}

impl Progress for Bar {
    fn update(&self, done: u64, total: Option<u64>) {
        let bar = self.bar.get_or_init(|| {
            let template = match (self.unit, total) {
                (None, _) => "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}, {eta} left".into(),
                (Some("%"), _) => "{msg} {wide_bar} {percent}%, {eta} left".into(),
                (Some(unit), Some(_)) => {
                    format!("{{msg}} {{wide_bar}} {{pos}}/{{len}} {unit}, {{per_sec}}, {{eta}} left")
                }
                (Some(unit), None) => format!("{{spinner}} {{pos}} {unit}, {{per_sec}}"),
            };
            let bar = log::bar(&template, self.label.clone()).with_position(done);
            bar.reset_eta();
            bar
        });
        if let Some(total) = total {
            bar.set_length(total);
        }
        bar.set_position(done);
    }

    fn is_cancelled(&self) -> bool {
        signals::is_interrupted()
    }
}
