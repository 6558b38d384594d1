//! A row that is ready to run.

use std::sync::Arc;

use decode::Request;
use text::Tokenizer;

use crate::rows::estimate::Estimate;
use crate::rows::record::Record;
use crate::settings::list::Setting;

/// A row that has been checked, tokenized and given its adapters, but has not run.
pub struct Prepared {
    /// So far it has the prompt's tokens and the settings.
    pub(crate) record: Record,
    pub(crate) request: Request,
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) estimate: Estimate,
    pub(crate) thinks_before_constraint: bool,
}

impl Prepared {
    /// Its record so far, with the prompt's tokens, the seed and the settings.
    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The tokenizer that it uses, which an adapter may have brought.
    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    /// The most tokens that the decoder may come to hold.
    pub fn context(&self) -> usize {
        self.request.context
    }

    /// Whether its record will have log-probabilities.
    pub fn has_logprobs(&self) -> bool {
        self.request.logprobs
    }

    /// Whether its schema or grammar holds only the message's content, because thinking may come before that.
    pub fn thinks_before_constraint(&self) -> bool {
        self.thinks_before_constraint
    }

    /// What it can come to take.
    pub fn estimate(&self) -> &Estimate {
        &self.estimate
    }

    /// The same row with the seed after its own, for a further sample. It has the very same adapters.
    #[must_use]
    pub fn with_next_seed(&self) -> Self {
        let mut record = self.record.copy_before_run();
        let seed = record.seed.and_then(|seed| seed.checked_add(1)).unwrap_or(0);
        record.seed = Some(seed);
        record.settings.insert(Setting::Seed.name().into(), seed.into());
        let mut request = self.request.clone();
        request.sampling.seed = seed as u64;
        Self { record, request, tokenizer: self.tokenizer.clone(), ..*self }
    }
}
