//! What requests with the same adapters learn from each other about guessing.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use graph::{Adapter, Adapters, Token};

use super::cost::Cost;
use super::kinds::Rates;
use super::lookup::Corpus;
use super::successors::Successors;

/// The sets of adapters whose experience is kept.
const MAX_SETS: usize = 8;
/// The tokens of earlier outputs that are searched. When there are more, the older half is forgotten.
const MAX_EARLIER_TOKENS: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Experience {
    pub successors: Successors,
    /// The outputs of finished requests.
    pub(super) earlier: Corpus,
    pub(super) rates: Rates,
    pub(super) cost: Cost,
}

impl Experience {
    pub(super) fn add_output(&mut self, tokens: &[Token]) {
        self.earlier.append(tokens);
        if self.earlier.tokens().len() > MAX_EARLIER_TOKENS {
            let tokens = self.earlier.tokens();
            self.earlier = Corpus::new(&tokens[tokens.len() - MAX_EARLIER_TOKENS / 2..]);
        }
    }
}

pub(crate) type SharedExperience = Rc<RefCell<Experience>>;

/// One adapter's text never shapes the guesses, and so the timing, of another's requests.
#[derive(Default)]
pub(crate) struct Experiences {
    /// The most recently used comes last.
    sets: Vec<(Adapters, SharedExperience)>,
}

impl Experiences {
    pub fn of(&mut self, adapters: &Adapters) -> SharedExperience {
        let known = self.sets.iter().position(|(known, _)| known == adapters);
        let set = known.map_or_else(|| (adapters.clone(), Rc::default()), |index| self.sets.remove(index));
        let experience = set.1.clone();
        self.sets.push(set);
        if self.sets.len() > MAX_SETS
            && let Some(unused) = self.sets.iter().position(|(_, experience)| Rc::strong_count(experience) == 1)
        {
            self.sets.remove(unused);
        }
        experience
    }

    pub fn forget(&mut self, adapter: &Arc<Adapter>) {
        self.sets.retain(|(adapters, _)| !adapters.contains(adapter));
    }
}
