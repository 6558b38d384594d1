//! Exit codes, and the errors that have their own.

use std::fmt;
use std::panic::UnwindSafe;
use std::sync::Mutex;

use crate::{log, signals};

/// An end other than success or a plain error (exit 1).
#[derive(Debug)]
pub enum Exit {
    /// Flags that are wrong whatever the files hold.
    Usage(String),
    /// A check or some batch rows failed, or two outputs differ.
    Failed(String),
    Interrupted,
    ClosedPipe,
    /// Help or the version was all that was asked for.
    Done,
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Usage(message) | Self::Failed(message) => out.write_str(message),
            Self::Interrupted => out.write_str("interrupted"),
            Self::ClosedPipe | Self::Done => Ok(()),
        }
    }
}

impl std::error::Error for Exit {}

pub fn usage(message: impl ToString) -> anyhow::Error {
    Exit::Usage(message.to_string()).into()
}

/// Ends the process for a failure that ggml cannot return from. It has logged the driver's own words by then.
pub fn for_fatal_error(cause: &str) -> ! {
    let advice = "If a device is out of memory, lower -ngl, -ub or -c. If not, this is a bug in runner";
    log::always(format_args!("error: ggml cannot go on: {cause}\n{advice}"));
    std::process::exit(1)
}

/// Runs the program and ends the process.
pub fn with_result_of(program: impl FnOnce() -> anyhow::Result<()> + UnwindSafe) -> ! {
    // Some libraries panic on bad input and are caught, so a panic is reported only if it gets this far.
    static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
    std::panic::set_hook(Box::new(|panic| _ = LAST_PANIC.lock().map(|mut last| *last = panic.to_string())));
    let bug = |_| {
        anyhow::anyhow!("this is a bug in runner: {}", LAST_PANIC.lock().map(|last| last.clone()).unwrap_or_default())
    };
    let Err(error) = std::panic::catch_unwind(program).map_err(bug).flatten() else { std::process::exit(0) };
    if let Some(flags) = error.downcast_ref::<clap::Error>() {
        flags.exit();
    }
    let (code, label) = match error.downcast_ref() {
        Some(Exit::ClosedPipe | Exit::Done) => std::process::exit(0),
        Some(Exit::Failed(_)) => (3, ""),
        Some(Exit::Usage(_)) => (2, "error: "),
        _ if signals::is_interrupted() => (130, ""),
        Some(Exit::Interrupted) => (130, ""),
        None => (1, "error: "),
    };
    log::always(format_args!("{label}{error:#}"));
    std::process::exit(code)
}
