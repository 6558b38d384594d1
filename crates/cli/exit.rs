//! Exit codes, and the errors that have their own.

use std::fmt;
use std::panic::UnwindSafe;
use std::sync::{Mutex, PoisonError};

use anyhow::anyhow;

use crate::{log, signals, spelling};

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

pub fn is_wrong_usage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Exit::Usage(_)))
        || error.downcast_ref().is_some_and(engine::Error::is_wrong_usage)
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
    std::panic::set_hook(Box::new(|panic| {
        *LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner) = panic.to_string();
    }));
    let error = match std::panic::catch_unwind(program) {
        Ok(Ok(())) => std::process::exit(0),
        Ok(Err(error)) => error,
        Err(_) => anyhow!("this is a bug in runner: {}", LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner)),
    };
    if let Some(flags) = error.downcast_ref::<clap::Error>() {
        flags.exit();
    }
    let (code, label) = match error.downcast_ref() {
        Some(Exit::ClosedPipe | Exit::Done) => std::process::exit(0),
        Some(Exit::Failed(_)) => (3, ""),
        _ if is_wrong_usage(&error) => (2, "error: "),
        _ if signals::is_interrupted() => (130, ""),
        Some(Exit::Interrupted) => (130, ""),
        _ => (1, "error: "),
    };
    log::always(format_args!("{label}{}", spelling::describe(&error, spelling::as_flag)));
    std::process::exit(code)
}
