//! A row's place in the queue, and what the metrics learn of it.

use std::time::Instant;

use axum::http::StatusCode;
use engine::Event;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::OwnedSemaphorePermit;

use crate::metrics::Series;
use crate::refusal::Refusal;
use crate::state::State;

pub(crate) struct Place {
    _permit: OwnedSemaphorePermit,
    series: Series,
    began: Instant,
    /// The gauge that counts it now, and the one that will from its first token on.
    counted_in: Gauge,
    next_gauge: Option<Gauge>,
}

/// Places for `count` rows of a request that came at `began`, or none at all.
pub(crate) fn admit(state: &State, count: usize, adapter: &str, began: Instant) -> Result<Vec<Place>, Refusal> {
    let full = |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again shortly");
    let mut permits = state.rows.clone().try_acquire_many_owned(count as u32).map_err(full)?;
    let metrics = &state.metrics;
    let series = metrics.series_of(adapter);
    let place = |permit| {
        metrics.queued.inc();
        let next_gauge = Some(metrics.running.clone());
        Place { _permit: permit, series: series.clone(), began, counted_in: metrics.queued.clone(), next_gauge }
    };
    Ok(std::iter::from_fn(|| permits.split(1)).map(place).collect())
}

impl Place {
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

impl Drop for Place {
    fn drop(&mut self) {
        self.counted_in.dec();
    }
}
