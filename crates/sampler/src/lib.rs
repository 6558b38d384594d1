//! From logits to a token: DoLa's contrast, penalties, constraints, truncation and the random draw.

mod candidates;
mod constraint;
mod constraint_hint;
mod dola;
pub mod gbnf;
mod pattern;
mod penalties;
mod reply;
mod sampler;
mod schema;
mod settings;
mod spelling;
mod stages;

pub use constraint::{Constraint, ConstraintCompiler, Grammar, MAX_GRAMMAR_BYTES};
pub use constraint_hint::Hint;
pub use dola::DolaLayers;
pub use reply::{Calls, ReplyGrammar};
pub use sampler::Sampler;
pub use settings::{Dry, Forced, Mirostat, Settings, SourcePenalties};
pub use spelling::Spelling;
pub use stages::{Stage, Truncation};

/// A token's id in the vocabulary.
pub type Token = u32;

/// Why no token could be chosen.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("every token is banned; loosen the logit biases, the n-gram ban or the minimum length")]
    NothingAllowed,
    #[error("the scores overflowed; name each of the samplers once, or use a milder temperature or penalty")]
    Overflow,
    #[error("the constraint cannot be used: {0}")]
    Constraint(String),
    #[error("the constraint needs {0} next, which this model's vocabulary cannot spell")]
    Unspellable(String),
    #[error("{0}")]
    DolaLayers(String),
}

impl Error {
    fn constraint(problem: impl Into<String>) -> Self {
        Self::Constraint(problem.into())
    }

    fn in_tool(self, name: &str) -> Self {
        match self {
            Self::Constraint(problem) => Self::Constraint(format!("the tool {name:?}: {problem}")),
            other => other,
        }
    }
}
