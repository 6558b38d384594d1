//! Keeps a constrained beam search from filling up with other spellings of one text.
//!
//! A constraint allows every way to cut its texts into tokens, and for a short label those are most of the candidates.

use std::collections::HashMap;

/// Stands for the bytes of a sequence, however its tokens divide them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct TextKey(u64);

impl TextKey {
    pub fn followed_by(self, bytes: &[u8]) -> Self {
        const ODD_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;
        let mix = |key: u64, &byte: &u8| (key.rotate_left(23) ^ (u64::from(byte) + 1)).wrapping_mul(ODD_MULTIPLIER);
        Self(bytes.iter().fold(self.0, mix))
    }
}

/// The log-probability of the best spelling that has been seen of each text.
#[derive(Default)]
pub(crate) struct Spellings {
    best: HashMap<TextKey, f32>,
}

impl Spellings {
    /// Notes a spelling, and says whether it beats all others of its text.
    pub fn offer(&mut self, text: TextKey, total: f32) -> bool {
        let is_best = self.best.get(&text).is_none_or(|&best| total > best);
        if is_best {
            self.best.insert(text, total);
        }
        is_best
    }

    /// Whether a spelling that was the best has been beaten since.
    pub fn is_beaten(&self, text: TextKey, total: f32) -> bool {
        self.best.get(&text).is_some_and(|&best| best > total)
    }
}
