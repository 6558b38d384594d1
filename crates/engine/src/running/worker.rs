//! The engine's thread. It owns the scheduler, and takes commands between passes.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use decode::Scheduler;
use graph::{Pool, Token};
use progress::Observer;
use text::Tokenizer;

use crate::error::Error;
use crate::rows::prepared::Prepared;
use crate::rows::record::{Candidate, Record};
use crate::running::stream::{Event, Listener, Step};

type Errand = dyn FnOnce(&mut Scheduler, &Pool) + Send;

pub(crate) enum Command {
    /// Rows that come together share their first pass, and count as one caller's.
    Start(Vec<Submission>),
    Cancel(usize),
    Run(Box<Errand>),
    /// What to do before the thread ends.
    AtStop(Box<Errand>),
    Stop,
}

pub(crate) struct Submission {
    pub id: usize,
    pub prepared: Prepared,
    pub recipient: Recipient,
}

/// Where a row's events go. If it is dropped before the row has ended, it ends the row with an error.
pub(crate) struct Recipient {
    listener: Listener,
    /// `None` once it has been sent.
    record: Option<Record>,
    tokens_sent: usize,
}

impl Recipient {
    /// `stand_in` is the record until the row has started.
    pub fn new(listener: Listener, stand_in: Record) -> Self {
        Self { listener, record: Some(stand_in), tokens_sent: 0 }
    }

    fn send(&mut self, event: Event) {
        // One caller's panic must not end the other rows.
        let _ = catch_unwind(AssertUnwindSafe(|| (self.listener)(event)));
    }

    fn send_new_tokens(&mut self, all: &[Token]) {
        if all.len() > self.tokens_sent {
            self.send(Event::Tokens(all[self.tokens_sent..].into()));
            self.tokens_sent = all.len();
        }
    }

    fn end(&mut self, complete: impl FnOnce(&mut Record)) {
        if let Some(mut record) = self.record.take() {
            complete(&mut record);
            self.send_new_tokens(&record.tokens);
            self.send(Event::Done(record.into()));
        }
    }
}

impl Drop for Recipient {
    fn drop(&mut self) {
        self.end(|record| record.fail(Error::Stopped));
    }
}

pub(crate) struct Worker {
    scheduler: Scheduler,
    pool: Rc<Pool>,
    observer: Arc<dyn Observer>,
    /// For each row that the scheduler has, with the tokenizer that spells its tokens.
    recipients: HashMap<usize, (Recipient, Arc<Tokenizer>)>,
    has_been_short_of_memory: bool,
}

impl Worker {
    pub fn new(scheduler: Scheduler, pool: Rc<Pool>, observer: Arc<dyn Observer>) -> Self {
        Self { scheduler, pool, observer, recipients: HashMap::new(), has_been_short_of_memory: false }
    }

    /// Runs until it is told to stop.
    pub fn run(mut self, commands: &Receiver<Command>) {
        let mut at_stop = Vec::new();
        loop {
            let is_idle = self.scheduler.running() == 0;
            let next = if is_idle { commands.recv().map_err(TryRecvError::from) } else { commands.try_recv() };
            match next {
                Ok(Command::Start(submissions)) => {
                    let group = submissions.first().map_or(0, |first| first.id);
                    for submission in submissions {
                        self.start(submission, group);
                    }
                }
                Ok(Command::Cancel(id)) => self.cancel(id),
                Ok(Command::Run(errand)) => errand(&mut self.scheduler, &self.pool),
                Ok(Command::AtStop(errand)) => at_stop.push(errand),
                Ok(Command::Stop) | Err(TryRecvError::Disconnected) => break,
                Err(TryRecvError::Empty) => self.step(),
            }
        }
        for errand in at_stop {
            errand(&mut self.scheduler, &self.pool);
        }
    }

    fn start(&mut self, Submission { id, prepared, mut recipient }: Submission, group: usize) {
        let Prepared { record, mut request, tokenizer, estimate, .. } = prepared;
        request.claim.bytes = estimate.running_bytes;
        request.claim.is_short = estimate.is_short;
        request.claim.group = group;
        recipient.record = Some(record);
        match self.scheduler.submit(id, request) {
            Ok(()) => _ = self.recipients.insert(id, (recipient, tokenizer)),
            Err(error) => recipient.end(|record| record.fail(error.into())),
        }
    }

    fn cancel(&mut self, id: usize) {
        if self.recipients.contains_key(&id) {
            let events = self.scheduler.cancel_if(|other| other == id);
            self.deliver(events, None);
        }
    }

    fn step(&mut self) {
        if self.scheduler.is_short_of_memory() && !self.has_been_short_of_memory {
            self.has_been_short_of_memory = true;
            let running = self.scheduler.running();
            self.observer.note(&format!("note: memory holds {running} rows at once, so the others wait"));
        }
        match self.scheduler.step() {
            Ok(events) => self.deliver(events, None),
            Err(error) => {
                let events = self.scheduler.cancel();
                self.deliver(events, Some(&error.into()));
            }
        }
        for (id, tokens) in self.scheduler.tokens_so_far() {
            if let Some((recipient, _)) = self.recipients.get_mut(&id) {
                recipient.send_new_tokens(tokens);
            }
        }
    }

    fn pass_on(&mut self, id: usize, event: impl FnOnce(&Tokenizer) -> Event) {
        if let Some((recipient, tokenizer)) = self.recipients.get_mut(&id) {
            recipient.send(event(tokenizer));
        }
    }

    /// `failure` is what went wrong with the whole pass.
    fn deliver(&mut self, events: Vec<decode::Event>, failure: Option<&Arc<decode::Error>>) {
        for event in events {
            match event {
                decode::Event::Text(id, text) => self.pass_on(id, |_| Event::Text(text)),
                decode::Event::Reply(id, deltas) => self.pass_on(id, |_| Event::Reply(deltas)),
                decode::Event::Logprobs(id, steps) => self.pass_on(id, |tokenizer| {
                    let spelled = |decode::Step { token, logprob, top }| Step {
                        token,
                        logprob,
                        candidates: Candidate::list(&top, tokenizer),
                    };
                    Event::Logprobs(steps.into_iter().map(spelled).collect())
                }),
                decode::Event::Done(id, completion) => {
                    let Some((mut recipient, tokenizer)) = self.recipients.remove(&id) else { continue };
                    recipient.end(|record| {
                        record.complete(completion, &tokenizer);
                        if let Some(failure) = failure {
                            record.fail(Error::Pass(failure.clone()));
                        }
                    });
                }
            }
        }
    }
}
