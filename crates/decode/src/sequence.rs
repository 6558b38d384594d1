//! One output in the making.

use graph::Token;
use sampler::Sampler;
use text::{TextStream, Tokenizer};

use crate::{Error, Finish, Output};

/// The most tokens that may be generated, and which limit that is.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub tokens: usize,
    pub finish: Finish,
}

#[derive(Clone)]
pub(crate) struct Sequence {
    pub sampler: Sampler,
    pub stream: TextStream,
    pub tokens: Vec<Token>,
    logprobs: Option<Vec<f32>>,
    pub limit: Limit,
    pub finish: Option<Finish>,
}

impl Sequence {
    pub fn new(sampler: Sampler, stream: TextStream, limit: Limit, logprobs: bool) -> Self {
        let finish = (limit.tokens == 0).then_some(limit.finish);
        Self { sampler, stream, tokens: Vec::new(), logprobs: logprobs.then(Vec::new), limit, finish }
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, token: Token, logprob: impl FnOnce() -> f32) -> Result<(), Error> {
        self.sampler.accept(token)?;
        self.tokens.push(token);
        if let Some(logprobs) = &mut self.logprobs {
            logprobs.push(logprob());
        }
        let is_end = self.sampler.settings().end_tokens.contains(&token);
        let stopped = self.stream.push(tokenizer, token, is_end);
        if is_end {
            self.finish = Some(Finish::Eos);
        } else if stopped {
            self.finish = Some(Finish::Stop);
        } else if self.room() == 0 {
            self.finish = Some(self.limit.finish);
        }
        Ok(())
    }

    /// How many more tokens may come.
    pub fn room(&self) -> usize {
        self.limit.tokens - self.tokens.len()
    }

    /// A sequence that has not finished by itself was ended by an error.
    pub fn into_output(mut self, score: Option<f32>) -> Output {
        let satisfied = self.sampler.is_satisfied();
        let finish = self.finish.unwrap_or(Finish::Error);
        Output {
            text: self.stream.text().into(),
            tokens: self.tokens,
            logprobs: self.logprobs,
            finish,
            score,
            satisfied,
        }
    }
}
