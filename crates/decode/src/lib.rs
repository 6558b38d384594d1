//! Ways of decoding, and the scheduler that runs any number of them in one forward pass.
//!
//! A strategy adds reads to a batch and consumes their logits. None computes a position or a mask, so all of them
//! work with the cache on or off, alone or in a batch.

mod beam;
mod choosing;
mod distinct;
mod drafters;
mod error;
mod fairness;
mod job;
mod logprobs;
mod prefixes;
mod prompt_cache;
mod prompt_scoring;
mod queue;
mod reading;
mod request;
mod sampling;
mod scheduler;
mod scoring;
mod sequence;
mod strategy;

pub use drafters::{Draft, Drafter, Speculation, Successors, Verdict};
pub use error::Error;
pub use fairness::{Claim, ordinary_share};
pub use logprobs::{MAX_READS_PER_PASS, Step};
pub use prompt_cache::PromptCacheFile;
pub use queue::Limits;
pub use request::{
    Beams, Completion, Continuation, EarlyStopping, Finish, Output, Request, Score, Scoring, Task, Timings, Variant,
};
pub use scheduler::{BOOKKEEPING_BYTES_PER_TOKEN, Event, Scheduler};
