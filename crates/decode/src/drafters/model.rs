//! Guesses from a smaller model.

use std::cell::RefCell;
use std::rc::Rc;

use graph::{Adapters, Batch, Model, Node, Session, Token};

use super::cost::{Cost, HitRate};
use super::draft::{Draft, Drafter, Verdict};
use crate::Error;

const MAX_GUESSES: usize = 11;
/// While drafting does not pay, it is tried again after this many passes, and twice as many each time.
const FIRST_PAUSE: usize = 16;

pub(super) struct DraftModel {
    session: Rc<RefCell<Session>>,
    /// The draft model's tokens, with its last guesses, and their last node.
    tokens: Vec<Token>,
    tip: Node,
    /// The nodes of those guesses, so that a recurrent model keeps the states that it may go back to.
    guessed: Vec<Node>,
    /// The longest history that it has positions for.
    max_history: usize,
    /// How many of its tokens are known to be right.
    sure: usize,
    vocabulary: usize,
    /// The cost of one of its passes, where one of the main model's is 1.
    own_cost: f32,
    cost: Cost,
    /// The first pass holds the prompt too, so its time says nothing.
    is_past_prompt: bool,
    /// By the draft model's confidence, in quarters; and over all guesses.
    rates: [HitRate; 4],
    overall: HitRate,
    confidences: Vec<usize>,
    may_pause: bool,
    paused_for: usize,
    pause: usize,
}

impl DraftModel {
    pub fn new(session: Rc<RefCell<Session>>, main: &Model, source: &[Token], may_pause: bool) -> Self {
        let tip = session.borrow().begin(&Adapters::default(), source);
        let weights = session.borrow().model().weight_bytes();
        let positions = session.borrow().model().position_limit().unwrap_or(usize::MAX);
        Self {
            guessed: Vec::new(),
            max_history: if source.len() > positions { 0 } else { positions.saturating_sub(MAX_GUESSES) },
            session,
            tokens: Vec::new(),
            tip,
            sure: 0,
            vocabulary: main.vocabulary_size(),
            own_cost: weights as f32 / main.weight_bytes() as f32,
            cost: Cost::default(),
            is_past_prompt: false,
            rates: [0.25, 0.45, 0.65, 0.9].map(HitRate::starting_at),
            overall: HitRate::starting_at(0.65),
            confidences: Vec::new(),
            may_pause,
            paused_for: 0,
            pause: FIRST_PAUSE,
        }
    }

    /// The time of a round with this many guesses.
    fn round_cost(&self, guesses: usize, others: usize) -> f32 {
        self.cost.of(1 + others + guesses) + self.own_cost * guesses as f32
    }

    fn is_pausing(&mut self, others: usize) -> bool {
        if self.is_past_prompt && self.cost.wants_plain_pass() {
            return true;
        }
        if !self.may_pause || (1.0 + self.overall.get()) * self.round_cost(0, others) > self.round_cost(1, others) {
            return false;
        }
        self.paused_for = (self.paused_for + 1) % self.pause;
        if self.paused_for == 0 {
            self.pause *= 2;
        }
        self.paused_for > 0
    }
}

impl Drafter for DraftModel {
    fn propose(&mut self, history: &[Token], draft: &mut Draft) -> Result<(), Error> {
        self.confidences.clear();
        let session = self.session.clone();
        let known = session.borrow().model().vocabulary_size();
        // Vocabularies may differ in their padding, which the draft model cannot be fed.
        let has_unknown_token = history[self.sure..].iter().any(|&token| token as usize >= known);
        if self.is_pausing(draft.others) || has_unknown_token || history.len() > self.max_history {
            return Ok(());
        }
        let shared =
            self.sure + self.tokens[self.sure..].iter().zip(&history[self.sure..]).take_while(|(a, b)| a == b).count();
        self.tip = self.tip.truncated(shared).extend(&history[shared..]);
        self.tokens.splice(shared.., history[shared..].iter().copied());
        self.sure = history.len();
        self.guessed.clear();

        let mut parent = Draft::ROOT;
        let mut reach = 1.0;
        let mut expected = 1.0;
        for count in 0..MAX_GUESSES.min(draft.max_depth) {
            let hoped = expected + reach * self.overall.get();
            if count > 0
                && hoped / self.round_cost(count + 1, draft.others) < expected / self.round_cost(count, draft.others)
            {
                break;
            }
            let mut batch = Batch::default();
            let ticket = batch.read(&self.tip);
            let outputs = session.borrow_mut().forward(&batch)?;
            let logits = &outputs.logits(ticket)?[..known.min(self.vocabulary)];
            let token = kernels::argmax(logits);
            let confidence = ((4.0 * libm::expf(logits[token] - kernels::log_sum_exp(logits))) as usize).min(3);
            parent = draft.add(parent, token as Token).expect("within the depth");
            reach *= self.rates[confidence].get();
            expected += reach;
            self.confidences.push(confidence);
            self.tokens.push(token as Token);
            self.guessed.push(self.tip.clone());
            self.tip = self.tip.child(token as Token);
        }
        Ok(())
    }

    fn observe(&mut self, verdict: &Verdict) {
        if std::mem::replace(&mut self.is_past_prompt, true) {
            self.cost.record(1 + verdict.draft.others, self.confidences.len(), verdict.path.len() - 1, verdict.elapsed);
        }
        // Guesses after the first wrong one were never checked.
        for (index, &confidence) in self.confidences.iter().take(verdict.path.len()).enumerate() {
            let hit = index + 1 < verdict.path.len();
            self.rates[confidence].record(hit);
            self.overall.record(hit);
        }
    }
}
