//! Guessers of the tokens to come. A guess can only save a pass: it never changes a result.

mod auto;
mod cost;
mod draft;
mod experience;
mod kinds;
mod lookahead;
mod lookup;
mod model;
mod successors;

use std::sync::Arc;

use std::cell::RefCell;
use std::rc::Rc;

use graph::{Model, Session, Token};

pub(crate) use self::auto::MAX_OTHERS;
pub(crate) use self::draft::Planned;
pub use self::draft::{Draft, Drafter, Verdict};
pub(crate) use self::experience::{Experiences, SharedExperience};
pub use self::successors::Successors;
use crate::Error;

/// Where guesses come from.
#[derive(Clone)]
#[non_exhaustive]
pub enum Speculation {
    /// No guesses.
    None,
    /// The guesses that seem worth their cost, pass by pass; from the draft model if there is one.
    Auto,
    /// What followed the latest tokens earlier in the prompt or the output.
    Lookup,
    /// Lookahead decoding (arXiv 2402.02057).
    Lookahead {
        /// How many future tokens are iterated on.
        window: usize,
        /// The length of the n-grams that are collected.
        ngram: usize,
        /// The most n-grams that are guessed at once.
        candidates: usize,
    },
    /// The scheduler's draft model.
    DraftModel,
    /// What makes the caller's own guesser.
    Custom(Arc<dyn Fn() -> Box<dyn Drafter> + Send + Sync>),
}

impl Speculation {
    pub(crate) fn into_drafter(
        self,
        model: &Model,
        draft_session: Option<&Rc<RefCell<Session>>>,
        source: &[Token],
        experience: SharedExperience,
    ) -> Result<Option<Box<dyn Drafter>>, Error> {
        // An adapter may have added tokens that the draft model cannot be fed.
        let known = draft_session.map_or(usize::MAX, |session| session.borrow().model().vocabulary_size());
        let is_source_unknown = source.iter().any(|&token| token as usize >= known);
        Ok(Some(match (self, draft_session) {
            (Self::Auto | Self::DraftModel, _) if is_source_unknown => return Ok(None),
            (Self::None, _) => return Ok(None),
            (Self::Auto, None) => Box::new(auto::Auto::new(source, experience)),
            (Self::Auto, Some(session)) => Box::new(model::DraftModel::new(session.clone(), model, source, true)),
            (Self::DraftModel, Some(session)) => {
                Box::new(model::DraftModel::new(session.clone(), model, source, false))
            }
            (Self::DraftModel, None) => return Err(Error::NoDraftModel),
            (Self::Lookup, _) => Box::new(lookup::Lookup::new(source)),
            (Self::Lookahead { window: 0, .. } | Self::Lookahead { ngram: ..3, .. }, _) => {
                return Err(Error::Request("lookahead needs a window of 1 or more, and n-grams of 3 or more"));
            }
            (Self::Lookahead { window, ngram, candidates }, _) => {
                Box::new(lookahead::Lookahead::new(window, ngram, candidates, source))
            }
            (Self::Custom(make), _) => make(),
        }))
    }
}
