//! One output in the making.

use graph::Token;
use sampler::Sampler;
use text::{TextStream, Tokenizer};

use crate::logprobs::Logprobs;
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
    pub logprobs: Logprobs,
    pub limit: Limit,
    pub finish: Option<Finish>,
}

impl Sequence {
    pub fn new(sampler: Sampler, stream: TextStream, limit: Limit, logprobs: Logprobs) -> Self {
        let finish = (limit.tokens == 0).then_some(limit.finish);
        Self { sampler, stream, tokens: Vec::new(), logprobs, limit, finish }
    }

    /// `normalizer` gives what turns `logits` into log-probabilities.
    pub fn push(
        &mut self,
        tokenizer: &Tokenizer,
        token: Token,
        logits: &[f32],
        normalizer: impl FnOnce() -> f32,
    ) -> Result<(), Error> {
        self.sampler.accept(token)?;
        self.tokens.push(token);
        if self.logprobs.are_wanted() {
            self.logprobs.push(token, logits, normalizer());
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
        let mut output = Output { score, satisfied, ..self.logprobs.into_output(self.tokens, finish) };
        output.text = self.stream.text().into();
        output.stop = self.stream.stop().filter(|_| finish == Finish::Stop).map(String::from);
        if let Some((reply, deltas)) = self.stream.take_reply(finish != Finish::Eos) {
            output.reply = Some(reply);
            output.last_deltas = deltas;
        }
        output
    }
}
