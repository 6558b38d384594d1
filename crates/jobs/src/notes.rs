//! What a job tells its observer, in that front end's names for settings.

use engine::{ARITHMETIC_VERSION, Access, Message, Setting};

const WARNINGS_SHOWN: usize = 10;

pub(crate) fn note(access: &Access, message: &Message) {
    access.observer.note(&message.spelled(|setting| access.observer.spelling(setting.name())));
}

/// What a message about a row calls a setting, whose value may have come from the row's key or from the front end.
pub(crate) fn in_row(access: &Access) -> impl Fn(Setting) -> String {
    |setting| match access.observer.spelling(setting.name()) {
        theirs if theirs == setting.name() || matches!(setting, Setting::Other(_)) => theirs,
        theirs => format!("{}/{theirs}", setting.name()),
    }
}

/// Passes on the first few warnings about rows.
#[derive(Default)]
pub(crate) struct Warnings {
    count: usize,
}

impl Warnings {
    pub fn add(&mut self, access: &Access, warning: &str) {
        self.count += 1;
        if self.count <= WARNINGS_SHOWN {
            let rest = if self.count == WARNINGS_SHOWN { " (any more show only in the records)" } else { "" };
            access.observer.note(&format!("warning: {warning}{rest}"));
        }
    }
}

/// Says what it means that something was computed with another `version` of the arithmetic.
pub(crate) fn other_arithmetic(version: u64) -> String {
    let both = format!("version {version} of runner's arithmetic, and this is version {ARITHMETIC_VERSION}");
    if version != 1 {
        return both;
    }
    format!("{both}; results differ a little for files with Q2_K, Q3_K, IQ or rarer tensors, and seldom for others")
}
