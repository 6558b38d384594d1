//! Ends the process when a program from a file runs away. Counting its steps is not enough: one step of a template
//! can double a string, and nothing can stop a thread from outside.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

const POLL: Duration = Duration::from_millis(5);
const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_GROWTH_BYTES: u64 = 128 << 20;

fn resident_bytes() -> Option<u64> {
    let (mut system, own) = (System::new(), sysinfo::get_current_pid().ok()?);
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    Some(system.process(own)?.memory())
}

pub fn guard<T>(what: &'static str, work: impl FnOnce() -> T) -> T {
    let ((_running, done), began) = (mpsc::channel::<()>(), Instant::now());
    std::thread::spawn(move || {
        let mut least = u64::MAX;
        while done.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            let now = resident_bytes().unwrap_or(0);
            least = least.min(now);
            if now - least > MAX_GROWTH_BYTES || began.elapsed() > MAX_TIME {
                let (seconds, mebibytes) = (MAX_TIME.as_secs(), MAX_GROWTH_BYTES >> 20);
                crate::log::always(format_args!(
                    "error: {what} was stopped: it took over {seconds} s or {mebibytes} MiB"
                ));
                std::process::exit(1);
            }
        }
    });
    work()
}
