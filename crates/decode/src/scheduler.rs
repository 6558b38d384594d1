//! Continuous batching: every running request adds its rows to one pass.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use graph::{Adapters, Batch, Node, Session, Token};
use sampler::Sampler;
use text::{TextStream, Tokenizer};

use crate::beam::BeamSearch;
use crate::sampling::Sampling;
use crate::sequence::{Limit, Sequence};
use crate::strategy::{Pass, Strategy};
use crate::{Completion, Error, Finish, Request, Timings};

/// What happened to the request with this id.
#[derive(Debug)]
pub enum Event {
    /// More final text. A request's pieces add up to its best output's text.
    Text(usize, String),
    Done(usize, Completion),
}

struct Job {
    id: usize,
    strategy: Box<dyn Strategy>,
    /// The decoder's tokens before the output, and their last node.
    start: (Vec<Token>, Node),
    released: usize,
    timings: Timings,
    error: Option<Error>,
}

impl Job {
    fn is_running(&self) -> bool {
        self.error.is_none() && !self.strategy.is_done()
    }
}

/// A token counts as cached only once its pass is over, so a panic leaves the session as it was.
fn catching_panics<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Panic(message.unwrap_or("a panic").into()))
    })
}

pub struct Scheduler {
    session: Session,
    draft_session: Option<Rc<RefCell<Session>>>,
    tokenizer: Arc<Tokenizer>,
    jobs: Vec<Job>,
    /// The latest finished sequences, kept so that requests to come can reuse their starts.
    recent: VecDeque<(Vec<Token>, Node)>,
}

const RECENT_SEQUENCES: usize = 8;

impl Scheduler {
    pub fn new(session: Session, tokenizer: Arc<Tokenizer>) -> Self {
        Self { session, draft_session: None, tokenizer, jobs: Vec::new(), recent: VecDeque::new() }
    }

    /// Gives speculation a smaller model with the same vocabulary.
    pub fn set_draft_model(&mut self, session: Session) {
        self.draft_session = Some(Rc::new(session.into()));
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    pub fn running(&self) -> usize {
        self.jobs.len()
    }

    /// Lets go of finished sequences, oldest first, until they hold at most `tokens` tokens of cache.
    pub fn trim_recent(&mut self, tokens: usize) {
        while self.recent.iter().map(|(_, node)| node.tokens_held()).sum::<usize>() > tokens {
            self.recent.pop_front();
        }
    }

    /// Adds a request to the passes to come. Its result is the same whatever else is running.
    pub fn submit(&mut self, id: usize, request: Request) -> Result<(), Error> {
        self.check(&request)?;
        let (source, history) = match self.session.model().decoder_start() {
            Some(start) => (&request.prompt[..], vec![start]),
            None => (&[][..], request.prompt.clone()),
        };
        let too_long = Error::PromptTooLong { tokens: history.len(), context: request.context };
        let limit = match request.context.checked_sub(history.len()).ok_or(too_long)? {
            room if room < request.max_tokens => Limit { tokens: room, finish: Finish::Context },
            _ => Limit { tokens: request.max_tokens, finish: Finish::Length },
        };
        let tip = self.reuse(&request.adapters, source, &history);
        let (tokenizer, padding) = (self.tokenizer.clone(), self.tokenizer.padding().or(self.tokenizer.eos()));
        let sampler =
            Sampler::new(request.sampling, &history, request.constraint, Rc::new(move |token| tokenizer.bytes(token)));
        let sequence = Sequence::new(sampler, TextStream::new(request.text), limit, request.logprobs);
        let strategy: Box<dyn Strategy> = match request.beams {
            Some(beams) => Box::new(BeamSearch::new(sequence, tip.clone(), beams, padding)),
            None => {
                let drafter =
                    request.speculation.into_drafter(self.session.model(), self.draft_session.as_ref(), source)?;
                Box::new(Sampling::new(
                    sequence,
                    tip.clone(),
                    request.dola_layers,
                    drafter,
                    self.session.model().vocabulary_size(),
                ))
            }
        };
        self.jobs.push(Job {
            id,
            strategy,
            start: (history, tip),
            released: 0,
            timings: Timings::default(),
            error: None,
        });
        Ok(())
    }

    /// Refuses here what would otherwise fail a whole pass.
    fn check(&self, request: &Request) -> Result<(), Error> {
        let (model, sampling) = (self.session.model(), &request.sampling);
        let mut named = request.prompt.iter().copied().chain(sampling.named_tokens());
        let size = model.vocabulary_size();
        if let Some(token) = named.find(|&token| token as usize >= size) {
            return Err(graph::Error::Token { token, size }.into());
        }
        let readable = |&layer: &usize| {
            layer < model.decoder_blocks() && model.decoder_start().is_none() && request.beams.is_none()
        };
        if request.prompt.is_empty() {
            Err(Error::EmptyPrompt)
        } else if !request.dola_layers.iter().all(readable) {
            Err(Error::Request("DoLa needs layers of a decoder-only model, and no beams"))
        } else if request
            .beams
            .is_some_and(|beams| beams.groups == 0 || beams.count == 0 || beams.count % beams.groups != 0)
        {
            Err(Error::Request("the number of beams must be a multiple of the number of groups"))
        } else {
            Ok(())
        }
    }

    /// The node for `tokens`, hung from the longest start that they share with a running or recent sequence.
    fn reuse(&self, adapters: &Adapters, source: &[Token], tokens: &[Token]) -> Node {
        let known = self
            .jobs
            .iter()
            .map(|job| &job.start)
            .chain(&self.recent)
            .filter(|(_, node)| node.began_with(adapters, source));
        let shared = known.map(|(other, node)| (other.iter().zip(tokens).take_while(|(a, b)| a == b).count(), node));
        match shared.max_by_key(|(length, _)| *length) {
            Some((length, node)) => node.truncated(length).extend(&tokens[length..]),
            None => self.session.begin(adapters, source).extend(tokens),
        }
    }

    /// Runs one pass. A request that fails by itself, or panics, gets a completion with its error. `Err` is a failure
    /// of the pass, such as an interrupt, after which the requests are still there to go on with or to cancel.
    pub fn step(&mut self) -> Result<Vec<Event>, Error> {
        match self.pass(0..self.jobs.len()) {
            // Nothing says whose rows it was, so each request tries alone.
            Err(Error::Panic(_)) => {
                for index in 0..self.jobs.len() {
                    match self.pass(index..index + 1) {
                        Err(panic @ Error::Panic(_)) => self.jobs[index].error = Some(panic),
                        result => result?,
                    }
                }
            }
            result => result?,
        }
        let mut events = Vec::new();
        for job in &mut self.jobs {
            let text = job.strategy.release_text();
            job.released += text.len();
            if !text.is_empty() {
                events.push(Event::Text(job.id, text.into()));
            }
        }
        let ended: Vec<_> = self.jobs.extract_if(.., |job| !job.is_running()).collect();
        for job in ended {
            self.retire(job, &mut events);
        }
        Ok(events)
    }

    fn pass(&mut self, jobs: Range<usize>) -> Result<(), Error> {
        let began = Instant::now();
        let others = jobs.len().saturating_sub(1);
        let jobs = &mut self.jobs[jobs];
        let mut batch = Batch::default();
        for job in jobs.iter_mut().filter(|job| job.is_running()) {
            match catching_panics(|| job.strategy.extend(&mut batch, others)) {
                Err(error @ Error::Graph(graph::Error::Interrupted)) => return Err(error),
                result => job.error = result.err(),
            }
        }
        let forward_began = Instant::now();
        let outputs = catching_panics(|| Ok(self.session.forward(&batch)?))?;
        let pass = Pass { outputs: &outputs, tokenizer: &self.tokenizer, elapsed: forward_began.elapsed() };
        for job in jobs.iter_mut().filter(|job| job.is_running()) {
            job.error = catching_panics(|| job.strategy.consume(&pass)).err();
            job.timings.add_pass(began.elapsed());
        }
        Ok(())
    }

    /// Ends every running request where it stands, as interrupted.
    pub fn cancel(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for job in std::mem::take(&mut self.jobs) {
            self.retire(Job { error: Some(graph::Error::Interrupted.into()), ..job }, &mut events);
        }
        events
    }

    /// Runs one request on an idle scheduler, to its end.
    pub fn complete(&mut self, request: Request) -> Result<Completion, Error> {
        assert!(self.jobs.is_empty(), "other requests' events would be lost");
        self.submit(0, request)?;
        loop {
            if let Some(Event::Done(_, completion)) = self.step()?.pop() {
                return Ok(completion);
            }
        }
    }

    fn retire(&mut self, job: Job, events: &mut Vec<Event>) {
        let (outputs, tip) = job.strategy.finish();
        let (mut tokens, node) = job.start;
        tokens.extend(tip.iter().flat_map(|_| &outputs[0].tokens));
        if self.recent.len() == RECENT_SEQUENCES {
            self.recent.pop_front();
        }
        let node = tip.unwrap_or(node);
        tokens.truncate(node.depth());
        self.recent.push_back((tokens, node));
        let rest = &outputs[0].text[job.released..];
        events.extend((!rest.is_empty()).then(|| Event::Text(job.id, rest.into())));
        events.push(Event::Done(job.id, Completion { outputs, error: job.error, timings: job.timings }));
    }
}
