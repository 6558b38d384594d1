//! Continuous batching: requests wait for room, and then every running one adds its rows to one pass.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use graph::{Adapter, Adapters, Batch, Session, Token};
use text::Tokenizer;

use crate::drafters::SharedExperience;
use crate::error::catching_panics;
use crate::job::{self, Job, Reuse};
use crate::prompt_cache::PromptCache;
use crate::{Completion, Error, Finish, Output, PromptCacheFile, Request, Successors, Timings, Variant};

/// What happened to the request with this id.
#[derive(Debug)]
pub enum Event {
    /// More final text. A request's pieces add up to its best output's text.
    Text(usize, String),
    /// The request has ended.
    Done(usize, Completion),
}

/// How much may run at once. No limit changes a result.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Further requests wait, in the order of their coming.
    pub requests: usize,
    /// Bytes for the running requests' reservations. The prefix tree gets what is left. One request always runs.
    pub memory: usize,
    /// The most tokens of prompts in one pass. A longer prompt is computed in pieces, while other requests decode.
    pub prompt_tokens_per_pass: usize,
    /// How many finished sequences the prefix tree keeps.
    pub kept_sequences: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { requests: usize::MAX, memory: usize::MAX, prompt_tokens_per_pass: usize::MAX, kept_sequences: 8 }
    }
}

/// Runs any number of requests on one session.
pub struct Scheduler {
    session: Session,
    draft_session: Option<Rc<RefCell<Session>>>,
    tokenizer: Arc<Tokenizer>,
    limits: Limits,
    waiting: VecDeque<(usize, Request)>,
    jobs: Vec<Job>,
    reuse: Reuse,
    /// Holding it keeps it from being forgotten.
    lasting_experience: Option<SharedExperience>,
}

impl Scheduler {
    /// A scheduler with no limits on what runs at once.
    pub fn new(session: Session, tokenizer: Arc<Tokenizer>) -> Self {
        Self {
            session,
            draft_session: None,
            tokenizer,
            limits: Limits::default(),
            waiting: VecDeque::new(),
            jobs: Vec::new(),
            reuse: Reuse::default(),
            lasting_experience: None,
        }
    }

    /// Limits what runs at once from now on.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Gives speculation a smaller model with the same vocabulary.
    pub fn set_draft_model(&mut self, session: Session) {
        self.draft_session = Some(Rc::new(session.into()));
    }

    /// Has requests that give an [`adapters_hash`](Request::adapters_hash) use a file of computed prompts. The session
    /// must be one that [can save](Session::can_save). `model_hash` must cover the weights and all their settings.
    pub fn set_prompt_cache(&mut self, file: PromptCacheFile, model_hash: u64, note: impl Fn(&str) + 'static) {
        assert!(self.session.can_save(), "the session cannot save sequences");
        self.reuse.prompt_cache = Some(PromptCache::new(file, &self.session, model_hash, Box::new(note)));
    }

    /// Saves the latest finished sequence in the prompt cache, if that has been put off.
    pub fn flush_prompt_cache(&mut self) {
        if let Some(cache) = &mut self.reuse.prompt_cache {
            cache.flush(&self.session);
        }
    }

    /// Has requests with `adapters` guess from `table`, and add to it.
    pub fn set_successors(&mut self, adapters: &Adapters, table: Successors) {
        let experience = self.lasting_experience.insert(self.reuse.experiences.of(adapters));
        experience.borrow_mut().successors = table;
    }

    /// Takes back that table, with what has been learned since.
    pub fn take_successors(&mut self) -> Option<Successors> {
        self.lasting_experience.take().map(|experience| std::mem::take(&mut experience.borrow_mut().successors))
    }

    /// The session that computes the requests.
    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    /// The number of requests that have started and not ended.
    pub fn running(&self) -> usize {
        self.jobs.len()
    }

    /// Whether a request is waiting that only memory keeps from running.
    pub fn is_short_of_memory(&self) -> bool {
        self.jobs.len() < self.limits.requests && self.waiting.front().is_some_and(|(_, next)| !self.has_room_for(next))
    }

    /// Each running request's id, with the tokens that it has generated for good.
    pub fn tokens_so_far(&self) -> impl Iterator<Item = (usize, &[Token])> {
        self.jobs.iter().map(|job| (job.id, job.strategy.final_tokens()))
    }

    /// The KV cache that one token takes, in the model and its draft model.
    pub fn bytes_per_token(&self) -> usize {
        self.session.bytes_per_token() + self.draft_session.as_ref().map_or(0, |draft| draft.borrow().bytes_per_token())
    }

    /// Lets go of finished sequences, least recently used first, until they hold at most `tokens` tokens of cache.
    pub fn trim_recent(&mut self, tokens: usize) {
        self.reuse.prefixes.keep_tokens(tokens);
    }

    /// Lets go of the finished sequences that were computed with `adapter`.
    pub fn forget(&mut self, adapter: &Arc<Adapter>) {
        self.reuse.prefixes.forget(|start| start.uses(adapter));
        self.reuse.experiences.forget(adapter);
        self.flush_prompt_cache();
    }

    /// Adds a request to the passes to come. Its result is the same whatever else is running.
    pub fn submit(&mut self, id: usize, request: Request) -> Result<(), Error> {
        job::check(&request, &self.variant_for(&request).model)?;
        if self.waiting.is_empty() && self.has_room_for(&request) {
            return self.start(id, request);
        }
        self.waiting.push_back((id, request));
        Ok(())
    }

    fn variant_for(&self, request: &Request) -> Variant {
        let own = || Variant { model: self.session.model().clone(), tokenizer: self.tokenizer.clone() };
        request.variant.clone().unwrap_or_else(own)
    }

    fn spare_memory(&self) -> usize {
        self.jobs.iter().fold(self.limits.memory, |spare, job| spare.saturating_sub(job.reserved_bytes))
    }

    fn has_room_for(&self, request: &Request) -> bool {
        self.jobs.is_empty() || self.jobs.len() < self.limits.requests && request.reserved_bytes <= self.spare_memory()
    }

    fn start(&mut self, id: usize, request: Request) -> Result<(), Error> {
        let variant = self.variant_for(&request);
        let draft_session = self.draft_session.as_ref();
        let job =
            catching_panics(|| Job::start(id, request, variant, &mut self.session, draft_session, &mut self.reuse))?;
        self.jobs.push(job);
        self.reuse.prefixes.keep_tokens(self.spare_memory() / self.bytes_per_token());
        Ok(())
    }

    fn admit(&mut self, events: &mut Vec<Event>) {
        while self.waiting.front().is_some_and(|(_, next)| self.has_room_for(next))
            && let Some((id, request)) = self.waiting.pop_front()
        {
            if let Err(error) = self.start(id, request) {
                events.push(never_started(id, error));
            }
        }
    }

    /// Runs one pass. A request that fails by itself, or panics, gets a completion with its error. `Err` is a failure
    /// of the pass, such as an interrupt, after which the requests are still there to go on with or to cancel.
    pub fn step(&mut self) -> Result<Vec<Event>, Error> {
        match self.pass(0..self.jobs.len()) {
            Err(Error::Panic(_)) => self.pass_one_by_one()?,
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
        self.admit(&mut events);
        Ok(events)
    }

    /// After a panic nothing says whose rows caused it, so each request tries alone.
    fn pass_one_by_one(&mut self) -> Result<(), Error> {
        for index in 0..self.jobs.len() {
            match self.pass(index..index + 1) {
                Err(panic @ Error::Panic(_)) => self.jobs[index].error = Some(panic),
                result => result?,
            }
        }
        Ok(())
    }

    fn pass(&mut self, jobs: Range<usize>) -> Result<(), Error> {
        let began = Instant::now();
        let others = jobs.len().saturating_sub(1);
        let mut batch = Batch::default();
        let mut budget = self.limits.prompt_tokens_per_pass.max(1);
        let mut reading = Vec::new();
        let mut prefilling = Vec::new();
        let mut running: Vec<_> = self.jobs[jobs].iter_mut().filter(|job| job.is_running()).collect();
        // A long prompt gets what new ones leave of the budget, so it holds none of them up.
        running.sort_by_key(|job| job.prefilled);
        for job in running {
            // Without the cache, a piece of a prompt would be lost again.
            if job.is_at_first_token() && self.session.keeps_cache() {
                let prefill = batch.prefill(&job.prompt_end, budget);
                budget = budget.saturating_sub(prefill.tokens);
                if !prefill.is_whole || job.is_priming {
                    job.is_priming &= !prefill.is_whole;
                    job.prefilled += prefill.tokens;
                    prefilling.push(job);
                    continue;
                }
            }
            match catching_panics(|| job.extend(&mut batch, others)) {
                Ok(()) => reading.push(job),
                Err(error @ Error::Graph(graph::Error::Interrupted)) => return Err(error),
                Err(error) => job.error = Some(error),
            }
        }

        let forward_began = Instant::now();
        let outputs = catching_panics(|| Ok(self.session.forward(&batch)?))?;
        let elapsed = forward_began.elapsed();
        for job in reading {
            let is_scoring_prompt = job.is_scoring_prompt();
            job.error = catching_panics(|| job.consume(&outputs, elapsed)).err();
            if is_scoring_prompt {
                job.timings.prompt += began.elapsed();
            } else {
                job.timings.add_pass(began.elapsed());
            }
        }
        for job in prefilling {
            job.timings.prompt += began.elapsed();
        }
        Ok(())
    }

    /// Ends every request where it stands, as interrupted.
    pub fn cancel(&mut self) -> Vec<Event> {
        self.cancel_if(|_| true)
    }

    /// The same, for the requests whose ids `is_unwanted`. The others go on.
    pub fn cancel_if(&mut self, is_unwanted: impl Fn(usize) -> bool) -> Vec<Event> {
        let mut events = Vec::new();
        let unwanted: Vec<_> = self.jobs.extract_if(.., |job| is_unwanted(job.id)).collect();
        for mut job in unwanted {
            job.error = Some(graph::Error::Interrupted.into());
            self.retire(job, &mut events);
        }
        for (id, request) in std::mem::take(&mut self.waiting) {
            if is_unwanted(id) {
                events.push(never_started(id, graph::Error::Interrupted.into()));
            } else {
                self.waiting.push_back((id, request));
            }
        }
        self.admit(&mut events);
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
        let id = job.id;
        let released = job.released;
        let completion = job.finish(&self.session, &mut self.reuse);
        self.reuse.prefixes.keep_sequences(self.limits.kept_sequences.saturating_add(self.jobs.len()));
        let rest = &completion.outputs[0].text[released..];
        if !rest.is_empty() {
            events.push(Event::Text(id, rest.into()));
        }
        events.push(Event::Done(id, completion));
    }
}

fn never_started(id: usize, error: Error) -> Event {
    let outputs = vec![Output::of_tokens(Vec::new(), Finish::Error)];
    Event::Done(
        id,
        Completion {
            outputs,
            prompt_logprobs: None,
            prompt_top_logprobs: None,
            continuations: Vec::new(),
            error: Some(error),
            timings: Timings::default(),
        },
    )
}
