//! Scores given tokens, where generating would choose them.

use graph::{Batch, Node, Ticket};

use crate::logprobs::reads_per_pass;
use crate::strategy::{Pass, Strategy};
use crate::{Error, Finish, Output, Scoring};

pub(crate) struct Scorer {
    scoring: Scoring,
    scored: usize,
    /// The last token before those that have not been scored.
    tip: Node,
    /// The reads of the pass to come, and what the tip is after it.
    tickets: Vec<Ticket>,
    next_tip: Node,
}

impl Scorer {
    pub fn new(scoring: Scoring, tip: Node) -> Self {
        Self { scoring, scored: 0, next_tip: tip.clone(), tip, tickets: Vec::new() }
    }
}

impl Strategy for Scorer {
    fn extend(&mut self, batch: &mut Batch, others: usize) -> Result<(), Error> {
        self.tickets.clear();
        self.next_tip = self.tip.clone();
        for &token in self.scoring.tokens[self.scored..].iter().take(reads_per_pass(others)) {
            self.tickets.push(batch.read(&self.next_tip));
            self.next_tip = self.next_tip.child(token);
        }
        Ok(())
    }

    fn consume(&mut self, pass: &Pass) -> Result<(), Error> {
        for &ticket in &self.tickets {
            self.scoring.observe.lock().unwrap_or_else(std::sync::PoisonError::into_inner)(
                self.scoring.tokens[self.scored],
                pass.outputs.logits(ticket)?,
            );
            self.scored += 1;
        }
        self.tip = self.next_tip.clone();
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.scored == self.scoring.tokens.len()
    }

    fn finish(self: Box<Self>) -> (Vec<Output>, Option<Node>) {
        let finish = if self.is_done() { Finish::Length } else { Finish::Error };
        (vec![Output::of_tokens(self.scoring.tokens[..self.scored].into(), finish)], None)
    }
}
