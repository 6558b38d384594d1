//! Runs one row while the user waits.

use engine::{Delta, Engine, Error, Event, Prepared, Record};

use crate::exit::Result;
use crate::signals;

/// Gives `show` the text as it comes. A row that Ctrl-C stops, or that fails midway, still has its record.
pub fn run(engine: &Engine, prepared: Prepared, mut show: impl FnMut(&str) -> Result<()>) -> Result<Record> {
    let _signals = signals::defer();
    // Whoever gives a schema expects an output that matches it.
    let shows_only_content = prepared.thinks_before_constraint();
    for event in engine.stream(prepared) {
        match event {
            Event::Text(text) if !shows_only_content => show(&text)?,
            Event::Reply(deltas) if shows_only_content => {
                for delta in deltas {
                    if let Delta::Content(text) = delta {
                        show(&text)?;
                    }
                }
            }
            Event::Done(record) if record.timings.forward_passes == 0 && !signals::is_interrupted() => {
                return record.into_result();
            }
            Event::Done(record) => return Ok(*record),
            _ => {}
        }
    }
    Err(Error::Stopped)
}
