//! What a request may take: places in the queue, and memory for its rows and its response.

use std::time::Instant;

use api::Call;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use engine::{Estimate, Event, show_memory};
use prometheus_client::metrics::gauge::Gauge;
use serde::Serialize;

use crate::budget::Share;
use crate::metrics::Series;
use crate::refusal::Refusal;
use crate::state::State;

/// A choice without a limit of its own is admitted as if it had this one, and pays for the rest when it ends.
const LIKELY_OUTPUT_TOKENS: usize = 1024;
/// A request for no more than this may use the memory that is kept for small ones.
pub(crate) const SMALL_BYTES: usize = 1 << 20;

/// What a choice that has yet to run is charged for its response.
pub(crate) fn expected_response_bytes(call: &Call, estimate: &Estimate) -> usize {
    call.response_bytes(estimate.result(if estimate.is_open_ended { LIKELY_OUTPUT_TOKENS } else { usize::MAX }))
}

pub(crate) fn no_memory(state: &State) -> Share {
    state.memory.take(0, true).expect("nothing is always free")
}

/// Makes a request's `share` of the memory this many `bytes`.
pub(crate) fn hold(state: &State, share: &mut Share, bytes: usize) -> Result<(), Refusal> {
    if bytes > state.memory.total() {
        let [needed, limit] = [bytes, state.memory.total()].map(show_memory);
        return Err(Refusal::bad_request(format!(
            "the request and its response need {needed} of memory or more, and the server has {limit} for them; \
             ask for fewer choices, tokens or log-probabilities"
        )));
    }
    if !state.memory.resize(share, bytes, bytes <= SMALL_BYTES) {
        return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "other requests hold the memory; try again shortly"));
    }
    Ok(())
}

/// The text of a response, which is charged for until its client has read it.
struct Unread {
    text: Vec<u8>,
    _memory: Share,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

/// A response of JSON, from a request that holds `memory` or none yet.
pub(crate) fn respond(state: &State, value: &impl Serialize, memory: Option<Share>) -> Result<Response, Refusal> {
    let mut text = serde_json::to_vec(value).expect("a response has only texts as its keys");
    text.shrink_to_fit();
    let mut memory = memory.unwrap_or_else(|| no_memory(state));
    hold(state, &mut memory, text.len())?;
    let body = Bytes::from_owner(Unread { text, _memory: memory });
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

/// A row that holds a place in the queue, with what the metrics learn of it.
pub(crate) struct QueuedRow {
    _share: Share,
    series: Series,
    began: Instant,
    /// The gauge that counts it now, and the one that will from its first token on.
    counted_in: Gauge,
    next_gauge: Option<Gauge>,
}

pub(crate) fn queue_is_full() -> Refusal {
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again shortly")
}

/// So many places for a request that came at `began`, or none at all. One that `is_small` may use those kept for such.
pub(crate) fn admit(
    state: &State,
    count: usize,
    is_small: bool,
    adapter: &str,
    began: Instant,
) -> Result<Vec<QueuedRow>, Refusal> {
    let mut all = state.places.take(count, is_small).ok_or_else(queue_is_full)?;
    let metrics = &state.metrics;
    let series = metrics.series_of(adapter);
    let place = |_| {
        metrics.queued.inc();
        QueuedRow {
            _share: all.split_off(1),
            series: series.clone(),
            began,
            counted_in: metrics.queued.clone(),
            next_gauge: Some(metrics.running.clone()),
        }
    };
    Ok((0..count).map(place).collect())
}

impl QueuedRow {
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Done(record) if record.timings.prompt_ms > 0.0 => {
                self.series.prompt_tokens.inc_by(record.prompt_tokens.len() as u64);
                self.series.cached_tokens.inc_by(record.timings.cached_tokens as u64);
            }
            Event::Tokens(tokens) => {
                self.series.generated_tokens.inc_by(tokens.len() as u64);
                if let Some(running) = self.next_gauge.take() {
                    self.series.first_token.observe(self.began.elapsed().as_secs_f64());
                    running.inc();
                    std::mem::replace(&mut self.counted_in, running).dec();
                }
            }
            _ => {}
        }
    }
}

impl Drop for QueuedRow {
    fn drop(&mut self) {
        self.counted_in.dec();
    }
}
