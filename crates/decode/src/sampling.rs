//! Greedy or random decoding. Plain decoding is speculation with an empty draft.

use std::sync::Arc;

use graph::{Batch, Node, Ticket, Token};
use text::Tokenizer;

use crate::drafters::{Draft, Drafter, MAX_OTHERS, Planned, Verdict};
use crate::sequence::Sequence;
use crate::strategy::{Pass, Strategy};
use crate::{Error, Output};

pub(crate) struct Sampling {
    sequence: Sequence,
    /// The newest token, whose logits are not known yet.
    tip: Node,
    dola_layers: Vec<usize>,
    drafter: Option<Box<dyn Drafter>>,
    draft: Draft,
    vocabulary: usize,
    /// For a drafter that takes hints from the constraint.
    pub hint_tokenizer: Option<Arc<Tokenizer>>,
    /// The draft's nodes, the tip first.
    nodes: Vec<DraftNode>,
}

struct DraftNode {
    node: Node,
    /// For its logits, if they are read.
    ticket: Option<Ticket>,
}

impl Sampling {
    pub fn new(
        sequence: Sequence,
        tip: Node,
        dola_layers: Vec<usize>,
        drafter: Option<Box<dyn Drafter>>,
        vocabulary: usize,
    ) -> Self {
        Self {
            sequence,
            tip,
            dola_layers,
            drafter,
            vocabulary,
            hint_tokenizer: None,
            draft: Draft::new(0, 0),
            nodes: Vec::new(),
        }
    }
}

impl Strategy for Sampling {
    fn extend(&mut self, batch: &mut Batch, others: usize) -> Result<(), Error> {
        self.draft = Draft::new(self.sequence.room() - 1, others);
        if let Some(tokenizer) = self.hint_tokenizer.as_ref().filter(|_| others <= MAX_OTHERS) {
            self.draft.hint = Planned::spelling(self.sequence.sampler.hint(), tokenizer);
            self.draft.hint.tokens.retain(|&token| (token as usize) < self.vocabulary);
        }
        if let Some(drafter) = &mut self.drafter {
            drafter.propose(self.sequence.sampler.history(), &mut self.draft)?;
        }
        let ticket = batch.read_layers(&self.tip, &self.dola_layers);
        self.nodes = vec![DraftNode { node: self.tip.clone(), ticket: Some(ticket) }];
        for guess in self.draft.guesses() {
            // It would fail the whole pass.
            if guess.token as usize >= self.vocabulary {
                return Err(graph::Error::Token { token: guess.token, size: self.vocabulary }.into());
            }
            let node = self.nodes[guess.parent].node.child(guess.token);
            let ticket = guess.read.then(|| batch.read_layers(&node, &self.dola_layers));
            self.nodes.push(DraftNode { node, ticket });
        }
        Ok(())
    }

    /// The one acceptance rule: run the ordinary sampler at a node, and descend if a child holds that token.
    fn consume(&mut self, pass: &Pass) -> Result<(), Error> {
        let nodes = std::mem::take(&mut self.nodes);
        let mut path = vec![Draft::ROOT];
        loop {
            let at = path[path.len() - 1];
            let ticket = nodes[at].ticket.expect("only read nodes are entered");
            let logits = pass.outputs.logits(ticket)?;
            let token = self.sequence.sampler.choose(logits, &pass.outputs.early_logits(ticket)?)?;
            self.sequence.push(pass.tokenizer, token, logits, || kernels::log_sum_exp(logits))?;
            match self.draft.read_child(at, token) {
                Some(child) if !self.is_done() => path.push(child),
                _ => {
                    self.tip = nodes[at].node.child(token);
                    break;
                }
            }
        }
        if let Some(drafter) = &mut self.drafter {
            let logits = &|index: usize| pass.outputs.logits(nodes[index].ticket?).ok();
            drafter.observe(&Verdict {
                history: self.sequence.sampler.history(),
                draft: &self.draft,
                path: &path,
                logits,
                elapsed: pass.elapsed,
            });
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.sequence.finish.is_some()
    }

    fn only_sequence(&mut self) -> Option<&mut Sequence> {
        Some(&mut self.sequence)
    }

    fn final_tokens(&self) -> &[Token] {
        &self.sequence.tokens
    }

    fn finish(self: Box<Self>) -> (Vec<Output>, Option<Node>) {
        (vec![self.sequence.into_output(None)], Some(self.tip))
    }
}
