//! Everything that goes to stderr.

use std::fmt::Arguments;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

static QUIET: AtomicBool = AtomicBool::new(false);
/// The bars that are showing, which make way for each line.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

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
    BARS.suspend(|| _ = std::io::stderr().write_all(format!("{line}\n").as_bytes()));
}

/// A progress bar, which shows only on a terminal and goes away when dropped.
pub fn bar(template: &str, message: String) -> ProgressBar {
    let bar = if QUIET.load(Relaxed) { ProgressBar::hidden() } else { BARS.add(ProgressBar::no_length()) };
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template")).with_message(message)
}
