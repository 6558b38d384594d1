//! Everything that goes to stderr.

use std::fmt::Arguments;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::{ProgressBar, ProgressStyle};

static QUIET: AtomicBool = AtomicBool::new(false);

/// Prints a line to stderr, unless logs are off.
macro_rules! note {
    ($($words:tt)*) => {
        $crate::log::note(format_args!($($words)*))
    };
}

pub fn disable() {
    QUIET.store(true, Relaxed);
}

pub fn note(line: Arguments) {
    if !QUIET.load(Relaxed) {
        always(line);
    }
}

pub fn always(line: Arguments) {
    // There is nowhere left to report a failure of stderr.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A progress bar, which shows only on a terminal and goes away when dropped.
pub fn bar(template: &str, message: String, length: Option<u64>) -> ProgressBar {
    let bar = if QUIET.load(Relaxed) { ProgressBar::hidden() } else { ProgressBar::no_length() };
    length.inspect(|&length| bar.set_length(length));
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template")).with_message(message)
}

pub fn bytes_bar(message: String, length: Option<u64>) -> ProgressBar {
    bar("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}, {eta} left", message, length)
}
