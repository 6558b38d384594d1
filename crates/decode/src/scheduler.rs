//! Continuous batching: requests wait for room, and then every running one adds its rows to one pass.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use graph::{Adapter, Adapters, Batch, Session, SideEncoding, Token};
use text::Tokenizer;
use text::reply::Delta;

use crate::drafters::SharedExperience;
use crate::error::catching_panics;
use crate::fairness::{Allowance, PASSES_PER_SLOW_STEP, Priority, SLOW_STEP};
use crate::job::{self, Job, Reuse};
use crate::prompt_cache::PromptCache;
use crate::queue::{Queue, Waiting};
use crate::reading::{self, Readers};
use crate::{Completion, Error, Limits, PromptCacheFile, Request, Speculation, Step, Successors, Task, Variant};

/// What a token takes beside its keys and values: its node, and its place in the histories and the text of a request.
pub const BOOKKEEPING_BYTES_PER_TOKEN: usize = 256;
/// How long a step waits when every request waits for its source.
const ENCODING_POLL: Duration = Duration::from_millis(1);

/// What happened to the request with this id.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a pass gives a few, and callers match on the completion")]
pub enum Event {
    /// More final text. A request's pieces add up to its best output's text.
    Text(usize, String),
    /// More of a chat's reply. The pieces add up to the best output's.
    Reply(usize, Vec<Delta>),
    /// Log-probabilities, ahead of their tokens' text. A search has them only in its completion.
    Logprobs(usize, Vec<Step>),
    /// The request has ended.
    Done(usize, Completion),
}

/// Runs any number of requests on one session.
pub struct Scheduler {
    session: Session,
    draft_session: Option<Rc<RefCell<Session>>>,
    tokenizer: Arc<Tokenizer>,
    limits: Limits,
    queue: Queue,
    jobs: Vec<Job>,
    readers: Readers,
    encodings: Vec<SideEncoding>,
    /// The number of passes so far, and that of the last one with a slow request.
    passes: u64,
    last_slow_pass: u64,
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
            queue: Queue::default(),
            jobs: Vec::new(),
            readers: Readers::default(),
            encodings: Vec::new(),
            passes: 0,
            last_slow_pass: 0,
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
        self.jobs.len() + self.readers.len()
    }

    /// Whether a request is waiting that only memory keeps from running.
    pub fn is_short_of_memory(&self) -> bool {
        self.queue.is_short_of_memory
    }

    /// Each running request's id, with the tokens that it has generated for good.
    pub fn tokens_so_far(&self) -> impl Iterator<Item = (usize, &[Token])> {
        self.jobs.iter().map(|job| (job.id, job.strategy.final_tokens()))
    }

    /// The KV cache that one token takes, in the model and its draft model.
    pub fn bytes_per_token(&self) -> usize {
        self.session.bytes_per_token() + self.draft_session.as_ref().map_or(0, |draft| draft.borrow().bytes_per_token())
    }

    /// Lets go of the finished sequences that were computed with `adapter`.
    pub fn forget(&mut self, adapter: &Arc<Adapter>) {
        self.reuse.prefixes.forget(|start| start.uses(adapter));
        self.reuse.experiences.forget(adapter);
        self.flush_prompt_cache();
    }

    /// Adds a request to the passes to come. Its result is the same whatever else is running.
    pub fn submit(&mut self, id: usize, request: Request) -> Result<(), Error> {
        if let Some(text) = reading::text_of(&request, self.session.model()) {
            text.check()?;
            self.readers.push(id, request);
            return Ok(());
        }
        job::check(&request, &self.variant_for(&request).model)?;
        self.queue.push(id, request);
        // Only this request is new, so no other can start now.
        self.admit().pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    fn variant_for(&self, request: &Request) -> Variant {
        let own = || Variant { model: self.session.model().clone(), tokenizer: self.tokenizer.clone() };
        request.variant.clone().unwrap_or_else(own)
    }

    fn start(&mut self, Waiting { id, arrival, mut request }: Waiting, priority: Priority) -> Result<(), Error> {
        let variant = self.variant_for(&request);
        let draft_session = self.draft_session.as_ref();
        // A draft model would encode the source inside a pass.
        if self.limits.is_shared
            && draft_session.is_some_and(|draft| draft.borrow().is_long_source(&request.prompt))
            && let Task::Sample { speculation: guesses @ (Speculation::Auto | Speculation::DraftModel), .. } =
                &mut request.task
        {
            *guesses = Speculation::None;
        }
        let job =
            catching_panics(|| Job::start(id, request, variant, &mut self.session, draft_session, &mut self.reuse))?;
        let job = self.jobs.push_mut(job);
        job.arrival = arrival;
        job.place = Some(priority);
        let spare = self.jobs.iter().fold(self.limits.memory, |spare, job| spare.saturating_sub(job.claim.bytes));
        self.reuse.prefixes.keep_tokens(spare / (self.bytes_per_token() + BOOKKEEPING_BYTES_PER_TOKEN));
        Ok(())
    }

    /// Starts the requests that have room. Gives those that failed to start.
    fn admit(&mut self) -> Vec<(usize, Error)> {
        let mut failures = Vec::new();
        loop {
            let failed_before = failures.len();
            for (waiting, priority) in self.queue.assign_places(&mut self.jobs, &self.limits) {
                let id = waiting.id;
                failures.extend(self.start(waiting, priority).err().map(|error| (id, error)));
            }
            // One that failed has left its place to another.
            if failures.len() == failed_before {
                return failures;
            }
        }
    }

    fn admit_after_ends(&mut self, events: &mut Vec<Event>) {
        self.encodings.retain(|encoding| self.jobs.iter().any(|job| encoding.is_for(&job.prompt_end)));
        events.extend(self.admit().into_iter().map(|(id, error)| never_started(id, error)));
    }

    /// Takes the long sources that other threads have encoded, and hands out new ones.
    fn encode_long_sources(&mut self) {
        for encoding in self.encodings.extract_if(.., |encoding| encoding.is_finished()) {
            let reader = self.jobs.iter_mut().find(|job| encoding.is_for(&job.prompt_end));
            let result = catching_panics(|| Ok(self.session.finish_encoding(encoding)?));
            if let (Some(job), Err(error)) = (reader, result) {
                job.error = Some(error);
            }
        }
        for job in &mut self.jobs {
            let is_begun = self.encodings.iter().any(|encoding| encoding.is_for(&job.prompt_end));
            if job.is_running() && job.place.is_some() && !is_begun && self.session.awaits_long_source(&job.prompt_end)
            {
                let threads = if self.encodings.is_empty() { self.session.threads() } else { 1 };
                match self.session.begin_encoding(&job.prompt_end, threads) {
                    Ok(encoding) => self.encodings.push(encoding),
                    Err(error) => job.error = Some(error.into()),
                }
            }
        }
    }

    /// Runs one pass. A request that fails by itself, or panics, gets a completion with its error. `Err` is a failure
    /// of the pass, such as an interrupt, after which the requests are still there to go on with or to cancel.
    pub fn step(&mut self) -> Result<Vec<Event>, Error> {
        if self.limits.is_shared {
            self.encode_long_sources();
        }
        match self.pass(0..self.jobs.len()) {
            Err(Error::Panic(_)) => self.pass_one_by_one()?,
            result => result?,
        }
        let read = self.readers.step(&mut self.session, self.limits.is_shared)?;
        let mut events: Vec<_> = read.into_iter().map(|(id, completion)| Event::Done(id, completion)).collect();
        for job in &mut self.jobs {
            release_news(job, &mut events);
        }
        let ended: Vec<_> = self.jobs.extract_if(.., |job| !job.is_running()).collect();
        if !ended.is_empty() {
            for job in ended {
                self.retire(job, &mut events);
            }
            self.admit_after_ends(&mut events);
        }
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
        self.passes += 1;
        let Limits { requests, prompt_tokens_per_pass, is_shared, .. } = self.limits;
        let awaits_source = |job: &Job| is_shared && self.session.awaits_long_source(&job.prompt_end);
        let is_ready = |job: &&mut Job| job.is_running() && job.place.is_some() && !awaits_source(job);
        let mut ready: Vec<_> = self.jobs[jobs].iter_mut().filter(is_ready).collect();
        let mut allowance = Allowance::UNLIMITED;
        if is_shared {
            allowance = Allowance::new(requests, prompt_tokens_per_pass);
            let is_express = |job: &Job| job.place == Some(Priority::Express) && job.own_time < SLOW_STEP;
            if ready.iter().any(|job| is_express(job)) && self.passes < self.last_slow_pass + PASSES_PER_SLOW_STEP {
                ready.retain(|job| job.own_time < SLOW_STEP);
            }
            // Those that the allowance left out of the last pass come early in this one.
            ready.sort_by_key(|job| (!is_express(job), job.last_pass, job.prefilled));
        } else {
            // A long prompt gets what new ones leave of the budget, so it holds none of them up.
            ready.sort_by_key(|job| job.prefilled);
        }

        let others = ready.len().saturating_sub(1);
        let mut batch = Batch::default();
        let mut prompt_budget = prompt_tokens_per_pass.max(1);
        let mut reading = Vec::new();
        let mut prefilling = Vec::new();
        for job in ready {
            if allowance.is_spent() {
                break;
            }
            let depth = job.depth();
            // Without the cache, a piece of a prompt would be lost again.
            if job.is_at_first_token() && self.session.keeps_cache() {
                if is_shared && prompt_budget == 0 && job.prefilled > 0 {
                    continue;
                }
                let prefill = batch.prefill(&job.prompt_end, prompt_budget.min(allowance.tokens_at(depth)));
                prompt_budget = prompt_budget.saturating_sub(prefill.tokens);
                allowance.spend(prefill.tokens, depth, Duration::ZERO);
                if !prefill.is_whole || job.is_priming {
                    job.is_priming &= !prefill.is_whole;
                    job.prefilled += prefill.tokens;
                    prefilling.push((job, prefill.tokens));
                    continue;
                }
            }
            let reads_before = batch.ticket_count();
            let extending_began = Instant::now();
            match catching_panics(|| job.extend(&mut batch, others)) {
                Ok(()) => {
                    allowance.spend(batch.ticket_count() - reads_before, depth, job.own_time);
                    reading.push((job, extending_began.elapsed()));
                }
                Err(error @ Error::Graph(graph::Error::Interrupted)) => return Err(error),
                Err(error) => job.error = Some(error),
            }
        }
        if batch.is_empty() && !self.encodings.is_empty() {
            std::thread::sleep(ENCODING_POLL);
        }

        let forward_began = Instant::now();
        let outputs = catching_panics(|| Ok(self.session.forward(&batch)?))?;
        let elapsed = forward_began.elapsed();
        for (job, extending) in reading {
            let is_scoring_prompt = job.is_scoring_prompt();
            let consuming_began = Instant::now();
            job.error = catching_panics(|| job.consume(&outputs, elapsed)).err();
            job.own_time = extending + consuming_began.elapsed();
            job.last_pass = self.passes;
            if job.own_time >= SLOW_STEP {
                self.last_slow_pass = self.passes;
            }
            if is_scoring_prompt {
                job.timings.prompt += began.elapsed();
            } else {
                job.timings.add_pass(began.elapsed());
            }
        }
        for (job, tokens) in prefilling {
            job.timings.prompt += began.elapsed();
            if tokens > 0 {
                job.last_pass = self.passes;
            }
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
        for id in [self.queue.remove_if(&is_unwanted), self.readers.remove_if(&is_unwanted)].concat() {
            events.push(never_started(id, graph::Error::Interrupted.into()));
        }
        self.admit_after_ends(&mut events);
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
        let mut completion = job.finish(&self.session, &mut self.reuse);
        self.reuse.prefixes.keep_sequences(self.limits.kept_sequences.saturating_add(self.jobs.len()));
        let rest = &completion.outputs[0].text[released..];
        if !rest.is_empty() {
            events.push(Event::Text(id, rest.into()));
        }
        let deltas = std::mem::take(&mut completion.outputs[0].last_deltas);
        events.extend((!deltas.is_empty()).then_some(Event::Reply(id, deltas)));
        events.push(Event::Done(id, completion));
    }
}

/// Adds the events for what has become final in `job` since its last.
fn release_news(job: &mut Job, events: &mut Vec<Event>) {
    let Some(sequence) = job.strategy.only_sequence() else { return };
    let steps = sequence.logprobs.release(&sequence.tokens);
    events.extend((!steps.is_empty()).then_some(Event::Logprobs(job.id, steps)));
    let text = sequence.stream.release();
    job.released += text.len();
    events.extend((!text.is_empty()).then(|| Event::Text(job.id, text.into())));
    let deltas = sequence.stream.take_deltas();
    events.extend((!deltas.is_empty()).then_some(Event::Reply(job.id, deltas)));
}

fn never_started(id: usize, error: Error) -> Event {
    Event::Done(id, Completion::failed(error))
}
