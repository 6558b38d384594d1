//! A quantity that requests share: the places in the queue, or the memory for responses.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// One part in this many is kept for small requests.
const PARTS_PER_RESERVE: usize = 8;

pub(crate) struct Budget {
    total: usize,
    taken: Arc<AtomicUsize>,
}

/// A part of a budget. Dropping it gives it back.
pub(crate) struct Share {
    amount: usize,
    taken: Arc<AtomicUsize>,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self { total, taken: Arc::default() }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn is_spent(&self) -> bool {
        self.taken.load(Ordering::Relaxed) >= self.total
    }

    /// `amount`, if that much is free. A request that is not small leaves the reserve alone, unless it is the only one.
    pub fn take(&self, amount: usize, is_small: bool) -> Option<Share> {
        let mut share = Share { amount: 0, taken: self.taken.clone() };
        self.resize(&mut share, amount, is_small).then_some(share)
    }

    /// Makes `share` this `amount`, if it can be had in the same way.
    #[must_use]
    pub fn resize(&self, share: &mut Share, amount: usize, is_small: bool) -> bool {
        let change = |taken: usize| {
            let of_others = taken - share.amount;
            let reserve = if is_small || of_others == 0 { 0 } else { self.total / PARTS_PER_RESERVE };
            let all = of_others.checked_add(amount)?;
            (amount <= share.amount || all <= self.total - reserve).then_some(all)
        };
        let is_granted = self.taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, change).is_ok();
        if is_granted {
            share.amount = amount;
        }
        is_granted
    }
}

impl Share {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Parts with up to `amount`.
    pub fn split_off(&mut self, amount: usize) -> Self {
        let amount = amount.min(self.amount);
        self.amount -= amount;
        Self { amount, taken: self.taken.clone() }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_leave_an_eighth_to_small_ones() {
        let budget = Budget::new(80);
        assert!(budget.take(81, true).is_none() && budget.take(80, false).is_some());
        let mut large = budget.take(60, false).unwrap();
        assert!(budget.take(11, false).is_none());
        let small = budget.take(20, true).unwrap();
        assert!(budget.is_spent() && !budget.resize(&mut large, 61, true));
        drop((small, large.split_off(50)));
        assert!(budget.take(60, false).is_some() && budget.take(61, false).is_none());
    }
}
