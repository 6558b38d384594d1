//! Scores the tokens of a prompt, before the request's strategy begins.

use graph::{Batch, Node, Outputs, Ticket, Token};

use crate::Error;
use crate::logprobs::{Logprobs, reads_per_pass};

pub(crate) struct PromptScorer {
    tokens: Vec<Token>,
    /// For the tokens from the second on.
    pub logprobs: Logprobs,
    tickets: Vec<Ticket>,
}

impl PromptScorer {
    pub fn new(tokens: Vec<Token>, logprobs: Logprobs) -> Self {
        Self { tokens, logprobs, tickets: Vec::new() }
    }

    pub fn is_done(&self) -> bool {
        self.logprobs.own.len() + 1 >= self.tokens.len()
    }

    /// `end` is the node of the prompt's last token.
    pub fn extend(&mut self, batch: &mut Batch, end: &Node, others: usize) {
        let first = self.logprobs.own.len() + 1;
        self.tickets = batch.read_along(end, first..self.tokens.len().min(first + reads_per_pass(others)));
    }

    pub fn consume(&mut self, outputs: &Outputs) -> Result<(), Error> {
        for &ticket in &self.tickets {
            let logits = outputs.logits(ticket)?;
            let token = self.tokens[self.logprobs.own.len() + 1];
            self.logprobs.push(token, logits, kernels::log_sum_exp(logits));
        }
        Ok(())
    }
}
