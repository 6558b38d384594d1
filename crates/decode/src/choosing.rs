//! Scores several continuations of one prompt, and chooses the likeliest. What they begin alike is computed once.

use std::collections::{BTreeMap, HashMap};

use graph::{Batch, Node, Ticket, Token};
use text::reply::{Delta, Reply};

use crate::logprobs::{Logprobs, reads_per_pass};
use crate::strategy::{Pass, Strategy};
use crate::{Continuation, Error, Finish, Output, Score};

struct Candidate {
    continuation: Continuation,
    logprobs: Logprobs,
}

impl Candidate {
    fn scored(&self) -> usize {
        self.logprobs.own.len()
    }

    fn total(&self) -> f64 {
        self.logprobs.own.iter().copied().map(f64::from).sum()
    }

    /// If it goes on from all of `shorter`, its next token and the probability of that.
    fn step_beyond(&self, shorter: &Continuation) -> Option<(Token, f64)> {
        let own = &self.continuation;
        let rest = own.tokens.strip_prefix(&shorter.tokens[..]).filter(|_| own.replaced == shorter.replaced)?;
        Some((*rest.first()?, libm::exp(self.logprobs.own[shorter.tokens.len()].into())))
    }

    fn score(&self, all: &[Self]) -> Score {
        // Log-probabilities in F32 cannot show a smaller remainder.
        const LEAST: f64 = 1e-7;
        let steps: BTreeMap<_, _> = all.iter().filter_map(|other| other.step_beyond(&self.continuation)).collect();
        let remainder = 1.0 - steps.values().sum::<f64>();
        Score { logprob: self.total(), exclusive: self.total() + libm::log(remainder.max(LEAST)) }
    }
}

/// Logits that the next pass gives, and the candidates whose next token they score.
struct Read {
    ticket: Ticket,
    candidates: Vec<usize>,
}

pub(crate) struct Chooser {
    candidates: Vec<Candidate>,
    end_tokens: Vec<Token>,
    is_chat: bool,
    prompt_end: Node,
    /// How many candidates have been scored to their end.
    done: usize,
    /// If the next candidate has been scored in part, the last of those tokens.
    tip: Option<Node>,
    /// The reads of the pass to come, and what the tip is after it.
    reads: Vec<Read>,
    next_tip: Option<Node>,
}

impl Chooser {
    pub fn new(
        continuations: Vec<Continuation>,
        blank: &Logprobs,
        end_tokens: Vec<Token>,
        is_chat: bool,
        prompt_end: Node,
    ) -> Self {
        let candidate = |continuation| Candidate { continuation, logprobs: blank.clone() };
        let candidates = continuations.into_iter().map(candidate).collect();
        Self { candidates, end_tokens, is_chat, prompt_end, done: 0, tip: None, reads: Vec::new(), next_tip: None }
    }
}

impl Strategy for Chooser {
    fn extend(&mut self, batch: &mut Batch, others: usize) -> Result<(), Error> {
        self.reads.clear();
        self.next_tip = None;
        // For the tokens that lead from the prompt to a node, that node and the index of its read.
        let mut known = HashMap::<(usize, &[Token]), (Node, usize)>::new();
        for (index, candidate) in self.candidates.iter().enumerate().skip(self.done) {
            let Continuation { replaced, tokens, .. } = &candidate.continuation;
            let mut node = match &self.tip {
                Some(tip) if candidate.scored() > 0 => tip.clone(),
                _ => self.prompt_end.truncated(self.prompt_end.depth() - replaced),
            };
            let mut latest_read = None;
            for position in candidate.scored()..tokens.len() {
                let path = (*replaced, &tokens[..position]);
                // A candidate's tokens are scored in order, so it cannot share a read that precedes its last one.
                let read = match known.get(&path).filter(|(_, read)| Some(*read) > latest_read) {
                    Some((shared, read)) => {
                        node = shared.clone();
                        *read
                    }
                    None if self.reads.len() == reads_per_pass(others) => {
                        self.next_tip = Some(node);
                        return Ok(());
                    }
                    None => {
                        self.reads.push(Read { ticket: batch.read(&node), candidates: Vec::new() });
                        known.insert(path, (node.clone(), self.reads.len() - 1));
                        self.reads.len() - 1
                    }
                };
                self.reads[read].candidates.push(index);
                latest_read = Some(read);
                node = node.child(tokens[position]);
            }
        }
        Ok(())
    }

    fn consume(&mut self, pass: &Pass) -> Result<(), Error> {
        for read in &self.reads {
            let logits = pass.outputs.logits(read.ticket)?;
            let normalizer = kernels::log_sum_exp(logits);
            for &index in &read.candidates {
                let candidate = &mut self.candidates[index];
                candidate.logprobs.push(candidate.continuation.tokens[candidate.scored()], logits, normalizer);
            }
        }
        let is_whole = |candidate: &&Candidate| candidate.scored() == candidate.continuation.tokens.len();
        self.done += self.candidates[self.done..].iter().take_while(is_whole).count();
        self.tip = self.next_tip.take();
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.done == self.candidates.len()
    }

    fn scores(&self) -> Vec<Score> {
        self.candidates.iter().filter(|_| self.is_done()).map(|candidate| candidate.score(&self.candidates)).collect()
    }

    fn finish(self: Box<Self>) -> (Vec<Output>, Option<Node>) {
        if !self.is_done() {
            return (vec![Output::of_tokens(Vec::new(), Finish::Error)], None);
        }
        // Of equals, the first wins.
        let scored = self.scores().into_iter().zip(self.candidates);
        let best = scored.min_by(|(a, _), (b, _)| b.exclusive.total_cmp(&a.exclusive));
        let (_, Candidate { continuation, logprobs }) = best.expect("there is a continuation");
        let has_end_token = continuation.tokens.last().is_some_and(|last| self.end_tokens.contains(last));
        let finish = if has_end_token { Finish::Eos } else { Finish::Stop };
        let mut output = Output { text: continuation.text, ..logprobs.into_output(continuation.tokens, finish) };
        if self.is_chat {
            output.reply = Some(Reply::of_text(&output.text));
            output.last_deltas = vec![Delta::Content(output.text.clone())];
        }
        (vec![output], None)
    }
}
