//! The two routes that generate. Dropping a [`Generation`], as a closed connection does, cancels its rows.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::response::sse::{Event as Message, Sse};
use axum::response::{IntoResponse, Response};
use engine::{Error, Event, Listener, Prepared, Prompt, Record, Running};
use futures_util::{StreamExt, stream};
use openai::{Call, Choice, Envelope, Route, Usage};
use serde_json::Value;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::admission::{Place, admit};
use crate::body::Body;
use crate::refusal::Refusal;
use crate::state::{State, off_thread};
use crate::trace::{CLIENT_LEFT, Trace};
use crate::{adapters, rows};

struct Generation {
    call: Call,
    envelope: Envelope,
    choices: Vec<Choice>,
    /// With the index of their choice. A row's limit on tokens bounds them.
    events: UnboundedReceiver<(usize, Event)>,
    unfinished: usize,
    usage: Usage,
    adapter: String,
    trace: Arc<Trace>,
    _running: Vec<Running>,
}

pub(crate) async fn complete(
    route: Route,
    state: Arc<State>,
    trace: Arc<Trace>,
    body: Body,
) -> Result<Response, Refusal> {
    let generation = off_thread(move || Generation::start(route, &state, trace, &body)).await?;
    if generation.call.stream { generation.stream().await } else { generation.whole().await }
}

fn listener(index: usize, place: Place, sender: mpsc::UnboundedSender<(usize, Event)>) -> Listener {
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
    fn start(route: Route, state: &State, trace: Arc<Trace>, body: &Body) -> Result<Self, Refusal> {
        let (call, mut keys) = Call::parse(route, body.parse()?)?;
        let chosen = state.choose(call.model.as_deref(), keys.shift_remove("lora"))?;
        let adapters = adapters::for_engine(&chosen);
        let tokenizer = state.engine.tokenizer_with(&adapters)?;
        let rows = rows::rows(state, route, keys, adapters)?;
        rows::check_count(state, rows.len().saturating_mul(call.n))?;
        // A series for each mixture would have no bound.
        let adapter = match &chosen[..] {
            [] => "none",
            [(name, _)] => name,
            _ => "several",
        };
        let places = admit(state, rows.len() * call.n, adapter, trace.began)?;

        let name = format!("{:024x}", rand::random::<u128>() >> 32);
        let envelope = Envelope::new(route, &name, call.model.as_ref().unwrap_or(&state.options.aliases[0]));
        let mut choices = Vec::new();
        let mut prepared: Vec<Prepared> = Vec::new();
        for mut row in rows {
            call.adjust(&mut row.settings, &tokenizer);
            for _ in 0..call.n {
                let one = prepared.push_mut(state.engine.prepare(row.clone())?);
                let text = if let Prompt::Text(text) = &row.prompt { Some(text.as_str()) } else { None };
                choices.push(Choice::new(&call, &envelope, choices.len(), one.record(), text, one.tokenizer().clone()));
                row.settings.seed = one.record().seed.map(|seed| seed.checked_add(1).unwrap_or(0));
            }
        }
        let (sender, events) = mpsc::unbounded_channel();
        let listeners = places.into_iter().enumerate().map(|(index, place)| listener(index, place, sender.clone()));
        let running = state.engine.start(prepared.into_iter().zip(listeners).collect());
        let unfinished = choices.len();
        let usage = Usage::default();
        Ok(Self {
            call,
            envelope,
            choices,
            events,
            unfinished,
            usage,
            adapter: adapter.into(),
            trace,
            _running: running,
        })
    }

    /// A row that has failed fails the request.
    async fn next_event(&mut self) -> Result<(usize, Event), Refusal> {
        let (index, event) = self.events.recv().await.ok_or(Error::Stopped)?;
        if let Event::Done(record) = &event {
            if let Some(cause) = record.cause() {
                return Err(cause.into());
            }
            self.unfinished -= 1;
            self.usage.add(record, index % self.call.n == 0);
            let Usage { prompt, cached, output, .. } = self.usage;
            let details =
                format!(", adapter {}, {prompt} prompt tokens ({cached} cached), {output} generated", self.adapter);
            self.trace.update(|outcome| outcome.details = details);
        }
        Ok((index, event))
    }

    async fn whole(mut self) -> Result<Response, Refusal> {
        let mut records: Vec<(usize, Box<Record>)> = Vec::new();
        while self.unfinished > 0 {
            if let (index, Event::Done(record)) = self.next_event().await? {
                records.push((index, record));
            }
        }
        records.sort_by_key(|(index, _)| *index);
        let choices = self.choices.drain(..).zip(records).map(|(choice, (_, record))| choice.whole(&record)).collect();
        Ok(Json(self.envelope.whole(choices, self.usage)).into_response())
    }

    /// The data of the messages for the next event.
    async fn next_messages(&mut self) -> Result<Vec<String>, Refusal> {
        let entries = match self.next_event().await? {
            (index, Event::Text(text)) => Vec::from_iter(self.choices[index].chunk(&text)),
            (index, Event::Done(record)) => self.choices[index].last_chunks(&record),
            _ => Vec::new(),
        };
        let mut chunks: Vec<_> = entries.into_iter().map(|entry| self.envelope.chunk(entry)).collect();
        if self.unfinished == 0 && self.call.streams_usage {
            chunks.push(self.envelope.usage_chunk(self.usage));
        }
        let mut messages: Vec<_> = chunks.iter().map(Value::to_string).collect();
        if self.unfinished == 0 {
            messages.push("[DONE]".into());
        }
        Ok(messages)
    }

    async fn stream(mut self) -> Result<Response, Refusal> {
        // Until the first event, a failure can still have its own status.
        let first = self.next_messages().await?;
        let rest = stream::unfold(Some(self), async |generation| {
            let mut generation = generation.filter(|generation| generation.unfinished > 0)?;
            generation.trace.update(|outcome| outcome.status = CLIENT_LEFT);
            match generation.next_messages().await {
                Ok(messages) if generation.unfinished > 0 => Some((messages, Some(generation))),
                Ok(messages) => {
                    generation.trace.update(|outcome| outcome.status = 200);
                    Some((messages, None))
                }
                Err(refusal) => {
                    generation.trace.update(|outcome| outcome.status = refusal.status.as_u16());
                    Some((vec![refusal.to_json().to_string()], None))
                }
            }
        });
        let messages = stream::iter(first).chain(rest.flat_map(stream::iter));
        let events = messages.map(|data| Ok::<_, Infallible>(Message::default().data(data)));
        // nginx would otherwise collect the stream before passing it on.
        Ok(([("x-accel-buffering", "no")], Sse::new(events)).into_response())
    }
}
