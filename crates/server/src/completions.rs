//! The routes that generate. Dropping a [`Generation`], as a closed connection does, cancels its rows.

use std::convert::Infallible;
use std::sync::Arc;

use api::{Chunk, Route, Usage};
use axum::response::sse::{Event as Message, Sse};
use axum::response::{IntoResponse, Response};
use engine::{Error, Event, Listener, Prompt, Record, ResultSize, Running};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::admission::{self, QueuedRow, SMALL_BYTES};
use crate::body::Body;
use crate::budget::Share;
use crate::lanes::LARGE_BODY_BYTES;
use crate::refusal::Refusal;
use crate::rows::Asked;
use crate::state::State;
use crate::trace::{CLIENT_LEFT, Trace};

struct Generation {
    state: Arc<State>,
    response: api::Response,
    /// For its rows and its response, and how much of that is for each choice's response.
    memory: Share,
    response_bytes: Vec<usize>,
    /// With the index of their choice. A row's limit on tokens bounds them.
    events: UnboundedReceiver<(usize, Event)>,
    adapter: String,
    trace: Arc<Trace>,
    _running: Vec<Running>,
}

/// What became of a request in the first lane.
enum Progress {
    Started(Box<Generation>),
    Parsed(Box<Asked>),
}

pub(crate) async fn complete(
    route: Route,
    state: Arc<State>,
    trace: Arc<Trace>,
    body: Body,
) -> Result<Response, Refusal> {
    let lane = state.lanes.for_body(body.size());
    let (its_state, its_trace) = (state.clone(), trace.clone());
    let begin = move || {
        let asked = Asked::parse(route, &its_state, body.parse()?, body.size())?;
        if asked.is_slow_to_prepare() && body.size() <= LARGE_BODY_BYTES {
            return Ok(Progress::Parsed(asked.into()));
        }
        Ok(Progress::Started(Generation::start(asked, its_state, its_trace)?.into()))
    };
    let generation = match lane.run(begin).await? {
        Progress::Started(generation) => *generation,
        Progress::Parsed(asked) => {
            let lane = state.lanes.compiling.clone();
            lane.run(move || Generation::start(*asked, state, trace)).await?
        }
    };
    if generation.response.call().stream { generation.stream().await } else { generation.whole().await }
}

fn listener(index: usize, place: QueuedRow, sender: mpsc::UnboundedSender<(usize, Event)>) -> Listener {
    let mut place = Some(place);
    Box::new(move |event| {
        if let Some(place) = &mut place {
            place.observe(&event);
        }
        // The place is free before the client can send its next request.
        place.take_if(|_| matches!(event, Event::Done(_)));
        // If nobody listens, the row is being cancelled.
        let _ = sender.send((index, event));
    })
}

impl Generation {
    fn start(asked: Asked, state: Arc<State>, trace: Arc<Trace>) -> Result<Self, Refusal> {
        let fields = asked.fields.clone();
        Self::prepare_and_start(asked, state, trace).map_err(|refusal| refusal.in_terms_of(&fields))
    }

    fn prepare_and_start(asked: Asked, state: Arc<State>, trace: Arc<Trace>) -> Result<Self, Refusal> {
        if state.places.is_spent() {
            return Err(admission::queue_is_full());
        }
        let Asked { call, row, adapter_label: adapter, .. } = asked;
        let rows_of_prompts = call.rows(row, &state.engine)?;
        let name = format!("{:024x}", rand::random::<u128>() >> 32);
        let mut response = api::Response::new(call, &name, &state.options.aliases[0]);
        let mut memory = admission::no_memory(&state);
        let mut response_bytes = Vec::new();
        let mut rows = Vec::new();
        for row in rows_of_prompts {
            let call = response.call();
            let echoed = match &row.prompt {
                Prompt::Text(text) if call.echo => 3 * text.len(),
                _ => 0,
            };
            let first = state.engine.prepare(row)?;
            let expected = admission::expected_response_bytes(call, first.estimate());
            let each = expected.saturating_add(first.estimate().waiting_bytes + echoed);
            let held = if rows.is_empty() { first.estimate().constraint_bytes } else { memory.amount() };
            admission::hold(&state, &mut memory, each.saturating_mul(call.n).saturating_add(held))?;
            for row in std::iter::successors(Some(first), |row| Some(row.with_next_seed())).take(call.n) {
                response.add_choice(&row);
                response_bytes.push(expected);
                rows.push(row);
            }
        }
        let is_small = matches!(&rows[..], [only] if only.estimate().is_short);
        let places = admission::admit(&state, rows.len(), is_small, &adapter, trace.began)?;
        let (sender, events) = mpsc::unbounded_channel();
        let listeners = places.into_iter().enumerate().map(|(index, place)| listener(index, place, sender.clone()));
        let running = state.engine.start(rows.into_iter().zip(listeners).collect());
        Ok(Self { state, response, memory, response_bytes, events, adapter, trace, _running: running })
    }

    /// A row that has failed fails the request.
    async fn next_event(&mut self) -> Result<(usize, Event), Refusal> {
        let (index, event) = self.events.recv().await.ok_or(Error::Stopped)?;
        if let Event::Done(record) = &event {
            if let Some(cause) = record.cause() {
                return Err(cause.into());
            }
            let expected = self.response_bytes[index];
            self.response_bytes[index] = self.response.call().response_bytes(ResultSize::of(record));
            let bytes = self.memory.amount() - expected + self.response_bytes[index];
            admission::hold(&self.state, &mut self.memory, bytes)?;
            let Usage { prompt, cached, output, .. } = self.response.end_choice(index, record);
            let details =
                format!(", adapter {}, {prompt} prompt tokens ({cached} cached), {output} generated", self.adapter);
            self.trace.update(|outcome| outcome.details = details);
        }
        Ok((index, event))
    }

    async fn whole(mut self) -> Result<Response, Refusal> {
        let mut records: Vec<(usize, Box<Record>)> = Vec::new();
        while !self.response.is_complete() {
            if let (index, Event::Done(record)) = self.next_event().await? {
                records.push((index, record));
            }
        }
        records.sort_by_key(|(index, _)| *index);
        let bytes = self.response_bytes.iter().sum();
        self.write(bytes, move |Self { state, response, memory, .. }| {
            let whole = response.whole(records.iter().map(|(_, record)| &**record));
            drop(records);
            admission::respond(&state, &whole, Some(memory))
        })
        .await
    }

    /// Runs `work`, which makes about `bytes` of a response. Many would hold up the connections of this thread.
    async fn write<T: Send + 'static>(
        self,
        bytes: usize,
        work: impl FnOnce(Self) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        if bytes <= SMALL_BYTES {
            return work(self);
        }
        let lane = self.state.lanes.large_responses.clone();
        lane.run(move || work(self)).await
    }

    async fn chunks_for(self, index: usize, event: Event) -> Result<(Vec<Chunk>, Self), Refusal> {
        let bytes = if matches!(event, Event::Done(_)) { self.response_bytes[index] } else { 0 };
        self.write(bytes, move |mut generation| Ok((generation.response.chunks(index, &event), generation))).await
    }

    /// The chunks for the next event of a stream that has begun, and the generation unless it has ended.
    async fn next_chunks(mut self) -> (Vec<Chunk>, Option<Self>) {
        let trace = self.trace.clone();
        trace.update(|outcome| outcome.status = CLIENT_LEFT);
        let (index, event) = match self.next_event().await {
            Ok(next) => next,
            Err(Refusal { problem }) => {
                trace.update(|outcome| outcome.status = problem.status);
                return (vec![self.response.failure(&problem)], None);
            }
        };
        match self.chunks_for(index, event).await {
            Ok((chunks, generation)) if !generation.response.is_complete() => (chunks, Some(generation)),
            ended => {
                trace.update(|outcome| outcome.status = ended.as_ref().map_or_else(|bug| bug.problem.status, |_| 200));
                (ended.map(|(chunks, _)| chunks).unwrap_or_default(), None)
            }
        }
    }

    async fn stream(mut self) -> Result<Response, Refusal> {
        // Until the first event, a failure can still have its own status.
        let (index, event) = self.next_event().await?;
        let (first, generation) = self.chunks_for(index, event).await?;
        let unfinished = Some(generation).filter(|generation| !generation.response.is_complete());
        let rest = stream::unfold(unfinished, async |generation| Some(generation?.next_chunks().await));
        let events = stream::iter(first).chain(rest.flat_map(stream::iter)).map(|Chunk { name, data, .. }| {
            Ok::<_, Infallible>(name.into_iter().fold(Message::default(), Message::event).data(data))
        });
        // nginx would otherwise collect the stream before passing it on.
        Ok(([("x-accel-buffering", "no")], Sse::new(events)).into_response())
    }
}
