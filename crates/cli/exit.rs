//! Exit codes, and the errors that have their own.

use std::io::ErrorKind;
use std::panic::UnwindSafe;
use std::sync::{Mutex, PoisonError};

use engine::Error;

use crate::{log, signals, spelling};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How a command has ended that met no error.
pub enum Ending {
    Done,
    /// A check or some rows failed, or two outputs differ.
    Failed(String),
}

impl Ending {
    pub fn failed_if(has_failed: bool, why: impl ToString) -> Self {
        if has_failed { Self::Failed(why.to_string()) } else { Self::Done }
    }
}

/// For flags that are wrong whatever the files hold.
pub fn usage(message: impl ToString) -> Error {
    Error::Argument(message.to_string())
}

/// Ends the process for a failure that ggml cannot return from. It has logged the driver's own words by then.
pub fn for_fatal_error(cause: &str) -> ! {
    let advice = "If a device is out of memory, lower -ngl, -ub or -c. If not, this is a bug in runner";
    log::always(format_args!("error: ggml cannot go on: {cause}\n{advice}"));
    std::process::exit(1)
}

/// Runs the program and ends the process.
pub fn with_result_of(program: impl FnOnce() -> Result<Ending> + UnwindSafe) -> ! {
    // Some libraries panic on bad input and are caught, so a panic is reported only if it gets this far.
    static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
    std::panic::set_hook(Box::new(|panic| {
        *LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner) = panic.to_string();
    }));
    let (code, message) = match std::panic::catch_unwind(program) {
        Ok(Ok(Ending::Done)) => std::process::exit(0),
        // Whoever reads stdout has seen enough.
        Ok(Err(Error::Io(error))) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        Ok(Ok(Ending::Failed(why))) => (3, why),
        Ok(Err(error)) => {
            let text = error.spelled(spelling::as_flag);
            match error {
                _ if error.is_wrong_usage() => (2, format!("error: {text}")),
                _ if signals::is_interrupted() || matches!(error, Error::Interrupted) => (130, text),
                _ => (1, format!("error: {text}")),
            }
        }
        Err(_) => {
            let panic = LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner);
            (1, format!("error: this is a bug in runner: {panic}"))
        }
    };
    log::always(format_args!("{message}"));
    std::process::exit(code)
}
