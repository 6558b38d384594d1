//! The line in the log for each request. It holds nothing that the client wrote.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State as Shared};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;

use crate::state::State;

/// nginx's status for a client that left before its answer.
pub(crate) const CLIENT_LEFT: u16 = 499;

/// The line is written when the last handle is dropped, which for a stream is at its end.
pub(crate) struct Trace {
    state: Arc<State>,
    method: &'static str,
    route: String,
    pub began: Instant,
    outcome: Mutex<Outcome>,
}

pub(crate) struct Outcome {
    pub status: u16,
    pub details: String,
}

impl Trace {
    pub fn update(&self, change: impl FnOnce(&mut Outcome)) {
        change(&mut self.outcome.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let Outcome { status, details } = self.outcome.get_mut().unwrap_or_else(PoisonError::into_inner);
        let milliseconds = self.began.elapsed().as_millis();
        self.state.metrics.count_request(&self.route, *status);
        self.state.observer.note(&format!("{} {} {status} {milliseconds} ms{details}", self.method, self.route));
    }
}

pub(crate) async fn trace(Shared(state): Shared<Arc<State>>, mut request: Request, next: Next) -> Response {
    let method = match *request.method() {
        Method::GET => "GET",
        Method::POST => "POST",
        Method::OPTIONS => "OPTIONS",
        _ => "OTHER",
    };
    let route = request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str).into();
    let outcome = Mutex::new(Outcome { status: CLIENT_LEFT, details: String::new() });
    let trace = Arc::new(Trace { state, method, route, began: Instant::now(), outcome });
    request.extensions_mut().insert(trace.clone());
    let response = next.run(request).await;
    trace.update(|outcome| outcome.status = response.status().as_u16());
    response
}
