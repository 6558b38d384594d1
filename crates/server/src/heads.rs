//! The routes that read whole texts. A closed connection drops the handler, which cancels its rows.

use std::sync::Arc;

use api::{Fields, HeadCall, HeadRoute};
use axum::response::Response;
use engine::{Error, Event, Listener, Running};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::adapters::{self, Chosen};
use crate::admission::{self, QueuedRow};
use crate::body::Body;
use crate::budget::Share;
use crate::refusal::Refusal;
use crate::rows::{MAX_TOKENIZED_BYTES, above_limit};
use crate::state::State;
use crate::trace::Trace;

/// As in OpenAI's API.
const MAX_INPUTS: usize = 2048;

struct Started {
    call: HeadCall,
    adapter: String,
    memory: Share,
    /// Its texts hold nothing while they wait, so all of them together take one place.
    place: QueuedRow,
    events: UnboundedReceiver<(usize, Event)>,
    _running: Vec<Running>,
}

fn start(call: HeadCall, state: &State, trace: &Trace) -> Result<Started, Refusal> {
    if call.count() > MAX_INPUTS {
        return Err(above_limit("the number of texts", MAX_INPUTS));
    }
    if call.repeated_bytes() > MAX_TOKENIZED_BYTES {
        return Err(above_limit(
            "the number of pairs times the bytes of the text that they share",
            MAX_TOKENIZED_BYTES,
        ));
    }
    if state.places.is_spent() {
        return Err(admission::queue_is_full());
    }
    let Chosen { adapters, label } = adapters::choose(state, call.model.as_deref(), call.lora.clone())?;
    let mut memory = admission::no_memory(state);
    let mut rows = Vec::new();
    for row in call.rows(adapters, &state.engine)? {
        let prepared = state.engine.prepare(row).map_err(|error| Refusal::from(error).at_input(rows.len()))?;
        let bytes = memory.amount() + prepared.estimate().waiting_bytes;
        admission::hold(state, &mut memory, bytes)?;
        rows.push(prepared);
    }
    let is_small = matches!(&rows[..], [only] if only.estimate().is_short);
    let place = admission::admit(state, 1, is_small, &label, trace.began)?.remove(0);
    let (sender, events) = mpsc::unbounded_channel();
    let listener = |index| -> Listener {
        let sender = sender.clone();
        // If nobody listens, the row is being cancelled.
        Box::new(move |event| _ = sender.send((index, event)))
    };
    let running = state.engine.start(rows.into_iter().zip((0..).map(listener)).collect());
    Ok(Started { call, adapter: label, memory, place, events, _running: running })
}

pub(crate) async fn read(
    route: HeadRoute,
    state: Arc<State>,
    trace: Arc<Trace>,
    body: Body,
) -> Result<Response, Refusal> {
    let bytes = body.size();
    let parse = move || {
        let body = body.parse()?;
        let fields = Fields::of(&body);
        let call = HeadCall::parse(route, body).map_err(|error| Refusal::from(error).in_terms_of(&fields))?;
        Ok((call, fields))
    };
    let (call, fields) = state.lanes.for_body(bytes).run(parse).await?;
    let lane = state.lanes.for_body(bytes.saturating_add(call.repeated_bytes()));
    let (its_state, its_trace) = (state.clone(), trace.clone());
    let begin = move || start(call, &its_state, &its_trace).map_err(|refusal| refusal.in_terms_of(&fields));
    let Started { call, adapter, memory, mut place, mut events, _running } = lane.run(begin).await?;

    let mut records = Vec::new();
    while records.len() < call.count() {
        let (index, event) = events.recv().await.ok_or(Error::Stopped)?;
        place.observe(&event);
        if let Event::Done(record) = event {
            records.push((index, record.into_result()?));
        }
    }
    drop(place);
    records.sort_by_key(|(index, _)| *index);
    let records: Vec<_> = records.into_iter().map(|(_, record)| record).collect();
    let tokens: usize = records.iter().map(|record| record.prompt_tokens.len()).sum();
    trace.update(|outcome| outcome.details = format!(", adapter {adapter}, {} texts, {tokens} tokens", records.len()));

    let is_large = memory.amount() > admission::SMALL_BYTES;
    let lane = if is_large { state.lanes.large_responses.clone() } else { state.lanes.quick.clone() };
    let id = format!("{:024x}", rand::random::<u128>() >> 32);
    lane.run(move || admission::respond(&state, &call.response(&records, &id, &state.options.aliases[0]), Some(memory)))
        .await
}
