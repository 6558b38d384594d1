//! Ctrl-C and SIGTERM. They end the process at once, except where there is output to leave whole.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static TERMINATED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static EXIT_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

pub fn install() -> std::io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 130, EXIT_AT_ONCE.clone())?;
        flag::register(signal, INTERRUPTED.clone())?;
    }
    flag::register(SIGTERM, TERMINATED.clone())?;
    #[cfg(unix)]
    {
        explain_lost_pages()?;
        // A file size limit becomes a failed write, like a full disk.
        flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    }
    Ok(())
}

/// Reading a mapped file beyond its end raises SIGBUS, from which there is no way back.
#[cfg(unix)]
#[allow(unsafe_code)]
fn explain_lost_pages() -> std::io::Result<()> {
    use signal_hook::consts::SIGBUS;
    use signal_hook::low_level;
    const MESSAGE: &[u8] = b"error: a model or an adapter was cut short or became unreadable while it was in use; \
        replace such a file by renaming, not by writing over it\n";
    let report_and_exit = || {
        let _ = rustix::io::write(rustix::stdio::stderr(), MESSAGE);
        low_level::exit(1)
    };
    // SAFETY: the handler calls only `write` and `_exit`, which are safe in a signal handler, and never returns to the
    // instruction that failed.
    unsafe { low_level::register(SIGBUS, report_and_exit) }.map(drop)
}

pub fn interrupt_flag() -> Arc<AtomicBool> {
    INTERRUPTED.clone()
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

/// Forgets a Ctrl-C that only stopped an answer. Returns false if the program was told to end.
pub fn resume() -> bool {
    INTERRUPTED.store(TERMINATED.load(SeqCst), SeqCst);
    !is_interrupted()
}

/// While this lives, a signal only sets the flag, which the holder must watch.
pub struct Deferred {
    exited_at_once_before: bool,
}

pub fn defer() -> Deferred {
    Deferred { exited_at_once_before: EXIT_AT_ONCE.swap(false, SeqCst) }
}

/// While the result lives, the first signal calls `act` on a thread of its own. The second ends the process.
pub fn on_first(act: impl FnOnce() + Send + 'static) -> std::io::Result<Deferred> {
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, EXIT_AT_ONCE.clone())?;
    }
    let deferred = defer();
    std::thread::spawn(move || {
        // On Windows, a handler can only set a flag.
        while !is_interrupted() {
            std::thread::sleep(Duration::from_millis(100));
        }
        act();
    });
    Ok(deferred)
}

/// While this lives, a signal ends the process again: for a write that may block on a full pipe.
pub fn allow() -> Deferred {
    Deferred { exited_at_once_before: EXIT_AT_ONCE.swap(true, SeqCst) }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        EXIT_AT_ONCE.store(self.exited_at_once_before, SeqCst);
    }
}
