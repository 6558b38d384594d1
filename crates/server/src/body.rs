//! Reads a request's body, within the limits on size and time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::refusal::Refusal;
use crate::state::State;

/// A client that is still sending cannot read a refusal, so its body is taken until it pauses for this long.
const PAUSE: Duration = Duration::from_millis(250);
const MAX_DISCARDING: Duration = Duration::from_secs(5);
/// A JSON value of two bytes takes a hundred once it is parsed, so a body may have one for each so many of its limit.
const BYTES_PER_VALUE: usize = 8;
/// So many always fit in memory.
const MIN_MAX_VALUES: usize = 1 << 20;

pub(crate) struct Body {
    bytes: Vec<u8>,
    max_values: usize,
    _memory: Option<OwnedSemaphorePermit>,
}

impl Body {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        // Those inside strings are counted too, which matters only for a text of a million tokens or more.
        if self.bytes.iter().filter(|byte| b",:[{".contains(byte)).count() > self.max_values {
            let problem = format!("the body is above the limit of {} JSON values", self.max_values);
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, problem));
        }
        let bytes = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        text::json::parse(bytes)
            .map_err(|error| Refusal::bad_request(format!("the body is not a valid request: {error}")))
    }

    async fn read(pieces: &mut BodyDataStream, state: &State) -> Result<Self, Refusal> {
        let mut bytes = Vec::new();
        let mut memory: Option<OwnedSemaphorePermit> = None;
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|error| Refusal::bad_request(format!("the body cannot be read: {error}")))?;
            if bytes.len() + piece.len() > state.options.max_body_bytes {
                return Err(too_large(state));
            }
            let busy = |_| {
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many large requests are being received; try again")
            };
            let permit = state.body_bytes.clone().try_acquire_many_owned(piece.len() as u32).map_err(busy)?;
            match &mut memory {
                Some(held) => held.merge(permit),
                None => memory = Some(permit),
            }
            bytes.extend(piece);
        }
        bytes.shrink_to_fit();
        let max_values = (state.options.max_body_bytes / BYTES_PER_VALUE).max(MIN_MAX_VALUES);
        Ok(Self { bytes, max_values, _memory: memory })
    }
}

fn too_large(state: &State) -> Refusal {
    Refusal::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is above the limit of {} bytes", state.options.max_body_bytes),
    )
}

impl FromRequest<Arc<State>> for Body {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &Arc<State>) -> Result<Self, Refusal> {
        let length =
            request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let is_too_large = length > Some(state.options.max_body_bytes);
        if is_too_large && request.headers().contains_key(header::EXPECT) {
            return Err(too_large(state));
        }
        let mut pieces = request.into_body().into_data_stream();
        let seconds = state.options.timeout.as_secs();
        let too_slow =
            |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {seconds} s"));
        let body = if is_too_large {
            Err(too_large(state))
        } else {
            timeout(state.options.timeout, Self::read(&mut pieces, state)).await.map_err(too_slow)?
        };
        if body.is_err() {
            let discard = async { while let Ok(Some(Ok(_))) = timeout(PAUSE, pieces.next()).await {} };
            let _ = timeout(MAX_DISCARDING, discard).await;
        }
        body
    }
}
