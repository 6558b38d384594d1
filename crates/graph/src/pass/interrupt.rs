//! Ending a pass early.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

/// One pass's view of the interrupt flag. Once an operation has been skipped the results are wrong, so the pass stays
/// interrupted even if the flag is lowered again.
pub(crate) struct Interrupt<'a> {
    flag: &'a AtomicBool,
    was_raised: Cell<bool>,
}

impl<'a> Interrupt<'a> {
    pub fn new(flag: &'a AtomicBool) -> Self {
        Self { flag, was_raised: Cell::new(false) }
    }

    pub fn is_raised(&self) -> bool {
        if self.flag.load(Ordering::Relaxed) {
            self.was_raised.set(true);
        }
        self.was_raised.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_stays_interrupted_when_the_flag_is_lowered() {
        let flag = AtomicBool::new(true);
        let interrupt = Interrupt::new(&flag);
        assert!(interrupt.is_raised());
        flag.store(false, Ordering::Relaxed);
        assert!(interrupt.is_raised());
        assert!(!Interrupt::new(&flag).is_raised());
    }
}
